"""A running `kubefault lab`, and its control API."""

import http.client
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ANSWER_SECONDS = 30
STOP_SECONDS = 30


class KubefaultError(Exception):
    """A lab did not start, or a plan was refused."""


@dataclass(frozen=True)
class Lab:
    """An etcd and a kube-apiserver, with the proxy in both links."""

    #: What leads kubectl, etcdctl and client libraries to it. A variable that is None must not be set.
    environment: dict[str, str | None]
    #: Holds the journal, and the servers' logs.
    folder: Path
    _token: str = field(repr=False)

    @property
    def kubeconfig(self) -> str:
        """An administrator who meets the faults. It is no Path, since the `kubernetes` package takes none."""
        return str(self.environment["KUBECONFIG"])

    @property
    def direct_kubeconfig(self) -> str:
        """An administrator who bypasses the kube link, for a test's own calls."""
        return str(self.environment["KUBEFAULT_DIRECT_KUBECONFIG"])

    def ask(self, method: str, path: str, body: bytes = b"") -> bytes:
        """Calls the control API."""
        address = str(self.environment["KUBEFAULT_ADMIN"])
        try:
            with closing(http.client.HTTPConnection(address, timeout=ANSWER_SECONDS)) as connection:
                connection.request(method, path, body, {"Authorization": f"Bearer {self._token}"})
                answer = connection.getresponse()
                content = answer.read()
        except (OSError, http.client.HTTPException) as error:
            raise KubefaultError(f"the lab does not answer ({error}); its logs are in {self.folder}") from error
        if answer.status >= 400:
            raise KubefaultError(json.loads(content)["message"])
        return content


def find_binary() -> str:
    """The one that was installed with this package, also if its environment is not on PATH."""
    found = shutil.which("kubefault", path=sysconfig.get_path("scripts")) or shutil.which("kubefault")
    if not (binary := os.environ.get("KUBEFAULT_BINARY") or found):
        raise KubefaultError("kubefault is neither beside this Python nor on PATH")
    return binary


@contextmanager
def running_lab(folder: Path, flags: Sequence[str]) -> Iterator[Lab]:
    """The lab ends when its stdin does, and so also if this process is killed."""
    token, token_file, log = secrets.token_hex(), folder / "token", folder / "kubefault.log"
    token_file.touch(mode=0o600)
    token_file.write_text(token)
    command = [find_binary(), "lab", "--until-eof", f"--out={folder}", f"--admin-token-file={token_file}", *flags]
    with log.open("wb") as stderr:
        # In a session of its own, so that after Ctrl-C it is still there for the fixtures' teardown.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, text=True, start_new_session=True
        )
    try:
        environment = _read_environment(process.stdout or [])
        if environment is None:
            process.wait(STOP_SECONDS)
            raise KubefaultError(f"the lab did not start:\n{log.read_text(errors='replace')}")
        yield Lab(environment | {"KUBEFAULT_ADMIN_TOKEN_FILE": str(token_file)}, folder, token)
    finally:
        try:
            process.communicate(timeout=STOP_SECONDS)
        finally:
            process.kill()


def _read_environment(lines: Iterable[str]) -> dict[str, str | None] | None:
    """A lab that is ready prints its variables for a shell, and PATH last."""
    environment: dict[str, str | None] = {}
    for line in lines:
        keyword, assignment = shlex.split(line)
        name, _, value = assignment.partition("=")
        if name == "PATH":
            return environment | {name: value.removesuffix("$PATH") + os.environ.get("PATH", "")}
        environment[name] = value if keyword == "export" else None
    return None
