"""Gives each Database a password, a configuration, and a Pod and a volume for each of its replicas.

--bug switches on one of three bugs that no healthy cluster shows.
"""

import argparse
import contextlib
import logging
import queue
import secrets
import time
from collections.abc import Iterator

from informer import RETRY_PAUSE, Informer, Object
from kubernetes import client, config
from kubernetes.client.rest import ApiException
from urllib3.exceptions import HTTPError

NAMESPACE = "default"
DATABASES = ("example.com", "v1", NAMESPACE, "databases")
LABEL = "example.com/database"
FINALIZER = "example.com/cleanup"
BUGS = ["half-done", "stale-read", "missed-event"]

POD = {"containers": [{"name": "database", "image": "postgres:17"}]}
VOLUME = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@contextlib.contextmanager
def unless(status: int) -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        if error.status != status:
            raise


class Controller:
    def __init__(self, bug: str) -> None:
        self.bug = bug
        self.core = client.CoreV1Api()
        self.custom = client.CustomObjectsApi()
        self.work: queue.Queue[str] = queue.Queue()
        self.seen_terminating: set[str] = set()
        self.databases = Informer(self.on_database, self.custom.list_namespaced_custom_object, *DATABASES)
        self.pods = Informer(self.on_pod, self.core.list_namespaced_pod, NAMESPACE)

    def on_database(self, database: Object) -> None:
        self.work.put(database["metadata"]["name"])

    def on_pod(self, pod: Object) -> None:
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata:
            self.seen_terminating.add(metadata["name"])
        if LABEL in metadata.get("labels", {}):
            self.work.put(metadata["labels"][LABEL])

    def database(self, name: str) -> Object | None:
        if self.bug == "stale-read":
            # After a restart, this can be an earlier Database of that name, whose deletion is carried out again.
            return self.databases.objects.get(name)
        with unless(404):
            return dict(self.custom.get_namespaced_custom_object(*DATABASES, name))
        return None

    def owned(self, kind: str, owner: str) -> set[str]:
        listed = getattr(self.core, f"list_namespaced_{kind}")(NAMESPACE, label_selector=f"{LABEL}={owner}")
        return {item.metadata.name for item in listed.items}

    def create(self, kind: str, owner: str, name: str, **content: Object) -> None:
        body = {"metadata": {"name": name, "labels": {LABEL: owner}}, **content}
        getattr(self.core, f"create_namespaced_{kind}")(NAMESPACE, body)

    def delete(self, kind: str, names: set[str]) -> None:
        for name in sorted(names):
            with unless(404):
                getattr(self.core, f"delete_namespaced_{kind}")(name, NAMESPACE)

    def set_finalizers(self, database: Object, finalizers: list[str]) -> None:
        changed = database | {"metadata": database["metadata"] | {"finalizers": finalizers}}
        self.custom.replace_namespaced_custom_object(*DATABASES, database["metadata"]["name"], changed)

    def configure(self, name: str) -> None:
        if not self.owned("secret", name):
            self.create("secret", name, name, stringData={"password": secrets.token_hex()})
        elif self.bug == "half-done":
            # The Secret is taken to stand for both, but the controller can be stopped between the two.
            return
        if not self.owned("config_map", name):
            self.create("config_map", name, name, data={"max_connections": "100"})

    def scale(self, name: str, replicas: int) -> None:
        members = {f"{name}-{number}" for number in range(replicas)}
        volumes, pods = self.owned("persistent_volume_claim", name), self.owned("pod", name)
        for member in sorted(members - volumes):
            self.create("persistent_volume_claim", name, member, spec=VOLUME)
        for member in sorted(members - pods):
            self.seen_terminating.discard(member)
            self.create("pod", name, member, spec=POD)
        self.delete("pod", pods - members)
        unused = volumes - members - self.owned("pod", name)
        if self.bug == "missed-event":
            # A Pod can be gone without the controller ever having seen it terminate.
            unused &= self.seen_terminating
        self.delete("persistent_volume_claim", unused)

    def report(self, database: Object) -> None:
        name = database["metadata"]["name"]
        pods = [pod for pod in list(self.pods.objects.values()) if pod["metadata"].get("labels", {}).get(LABEL) == name]
        status = {"running": sum(pod["status"]["phase"] == "Running" for pod in pods)}
        if database.get("status") != status:
            self.custom.replace_namespaced_custom_object_status(*DATABASES, name, database | {"status": status})

    def reconcile(self, name: str) -> None:
        database = self.database(name)
        if database is None:
            return
        if "deletionTimestamp" in database["metadata"]:
            for kind in ["pod", "persistent_volume_claim", "config_map", "secret"]:
                self.delete(kind, self.owned(kind, name))
            self.set_finalizers(database, [])
        elif not database["metadata"].get("finalizers"):
            self.set_finalizers(database, [FINALIZER])
        else:
            self.configure(name)
            self.scale(name, database["spec"]["replicas"])
            self.report(database)

    def run(self) -> None:
        self.databases.start()
        self.pods.start()
        while True:
            name = self.work.get()
            try:
                self.reconcile(name)
            except (ApiException, HTTPError) as error:
                logging.warning("%s: trying again after: %s", name, getattr(error, "status", error))
                time.sleep(RETRY_PAUSE)
                self.work.put(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bug", choices=[*BUGS, "none"], default="none")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="controller: %(message)s")
    config.load_kube_config()
    Controller(arguments.bug).run()


if __name__ == "__main__":
    main()
