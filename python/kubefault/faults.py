"""Plans that are in force for a few lines."""

import itertools
import json
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .lab import KubefaultError, Lab, find_binary

SHOWN_LINES = 50
_numbers = itertools.count(1)


class NeverFiredError(AssertionError):
    """The code ran as it would have without the fault, and so has shown nothing."""


@dataclass(frozen=True)
class Counters:
    matched: int
    fired: int
    skipped: int


@dataclass(frozen=True)
class RunningTest:
    lab: Lab
    #: What a plan's path is relative to.
    folder: Path
    #: Takes text that is shown if the test fails.
    explain: Callable[[str], None]


#: The test that has asked for the lab. It is no context variable, so that the test's threads find it too.
running_tests: list[RunningTest] = []


@dataclass(frozen=True)
class Faults:
    """A plan that has been loaded. Its counters can still be read once it is lifted."""

    lab: Lab
    name: str

    @property
    def fired(self) -> int:
        """Of all its rules."""
        return sum(rule["fired"] for rule in self._status()["rules"])

    def counters(self, rule: str) -> Counters:
        for found in self._status()["rules"]:
            if found["name"] == rule:
                return Counters(found["matched"], found["fired"], found["skipped"])
        raise KubefaultError(f"the plan has no rule called {rule!r}")

    def enable(self, rule: str) -> None:
        self.lab.ask("POST", f"/v1/plans/{self.name}/rules/{quote(rule, safe='')}/enable")

    def disable(self, rule: str) -> None:
        self.lab.ask("POST", f"/v1/plans/{self.name}/rules/{quote(rule, safe='')}/disable")

    def _status(self) -> Any:
        plans = json.loads(self.lab.ask("GET", "/v1/status"))["plans"]
        return next(plan for plan in plans if plan["name"] == self.name)

    def _account(self) -> str:
        status = self._status()
        counters = "{name}: matched {matched}, fired {fired}, skipped {skipped}; {does}, on {on}"
        lines = self.lab.ask("GET", "/v1/history").decode().splitlines()
        own = [
            line for line in lines if (record := json.loads(line))["type"] == "fault" and record["plan"] == self.name
        ]
        journal = f"The whole journal is {self.lab.folder / 'journal.jsonl'}; the seed was {status['seed']}."
        return "\n".join([*(counters.format(**rule) for rule in status["rules"]), *own[-SHOWN_LINES:], journal, ""])

    def _require_fired(self) -> None:
        __tracebackhide__ = True
        rules = self._status()["rules"]
        silent = rules if not any(rule["fired"] for rule in rules) else [rule for rule in rules if rule["neverFired"]]
        if silent:
            names = "; ".join("{name}, on {on}".format(**rule) for rule in silent)
            raise NeverFiredError(f"the test has shown nothing, since a rule never fired: {names}")


def fault(
    plan: str | os.PathLike[str] | None = None,
    /,
    *,
    match: Mapping[str, object] | None = None,
    fault: str | Mapping[str, object] | None = None,
    when: Mapping[str, object] | None = None,
) -> AbstractContextManager[Faults]:
    """Keeps a plan in force for a `with` block, and fails if it has not fired by the end.

    Give a built-in name or a file, or else one rule's `match`, `fault` and `when`. Its link is `kube` by default.
    """
    if not running_tests:
        raise KubefaultError("there is no lab; have the test ask for the fixture `kubefault_lab`")
    if plan is not None and (match, fault, when) == (None, None, None):
        return _in_force(running_tests[-1], _read_plan(plan, running_tests[-1].folder))
    if plan is None and fault is not None:
        rule = {"name": "fault", "match": {"link": "kube", **(match or {})}, "when": dict(when or {}), "fault": fault}
        document = {"apiVersion": "kubefault/v1", "kind": "Plan", "rules": [rule]}
        return _in_force(running_tests[-1], json.dumps(document, indent=1).encode())
    raise TypeError("give either a plan, or `fault` with its `match` and `when`")


def _read_plan(plan: str | os.PathLike[str], folder: Path) -> bytes:
    """A file of that name comes before what is built in."""
    if (folder / plan).is_file():
        return (folder / plan).read_bytes()
    shown = subprocess.run([find_binary(), "show", "--", plan], capture_output=True, check=False)
    if shown.returncode != 0:
        raise KubefaultError(f"there is no file {folder / plan}\n{shown.stderr.decode(errors='replace')}")
    return shown.stdout


@contextmanager
def _in_force(test: RunningTest, text: bytes) -> Iterator[Faults]:
    __tracebackhide__ = True
    # Plans are tried in name order, which this makes the order of the blocks.
    faults = Faults(test.lab, f"pytest-{next(_numbers):06}")
    test.lab.ask("PUT", f"/v1/plans/{faults.name}?ttl=none", text)
    try:
        yield faults
    finally:
        test.lab.ask("DELETE", f"/v1/plans/{faults.name}")
        test.explain(faults._account())
    faults._require_fired()
