"""Starts one Job for each Backup, and records the Job's name in the Backup's status.

It has a bug that no healthy cluster shows. With --fixed it has not.
"""

import argparse
import logging
import time
from typing import Any

from kubernetes import client, config, watch
from kubernetes.client.rest import ApiException
from urllib3.exceptions import HTTPError

GROUP, VERSION, PLURAL = "example.com", "v1", "backups"
RETRY_PAUSE = 0.2

Object = dict[str, Any]


def job_for(backup: Object, naming: dict[str, str]) -> Object:
    metadata = backup["metadata"]
    owner = {"apiVersion": backup["apiVersion"], "kind": "Backup", "name": metadata["name"], "uid": metadata["uid"]}
    pod = {"restartPolicy": "Never", "containers": [{"name": "dump", "image": "postgres:17", "command": ["pg_dumpall"]}]}
    return {"metadata": {**naming, "ownerReferences": [owner]}, "spec": {"template": {"spec": pod}}}


class Controller:
    def __init__(self, namespace: str, fixed: bool) -> None:
        self.namespace = namespace
        self.fixed = fixed
        self.backups = client.CustomObjectsApi()
        self.jobs = client.BatchV1Api()

    def start_job(self, backup: Object) -> str:
        name, uid = backup["metadata"]["name"], backup["metadata"]["uid"]
        if not self.fixed:
            # The bug: if this reply is lost, or the status is not written, the next try makes a second Job.
            job = self.jobs.create_namespaced_job(self.namespace, job_for(backup, {"generateName": f"{name}-"}))
            return str(job.metadata.name)
        # The fix: the name follows from the Backup, so a second try finds the first one's Job.
        job_name = f"{name}-{uid[:8]}"
        try:
            self.jobs.create_namespaced_job(self.namespace, job_for(backup, {"name": job_name}))
        except ApiException as error:
            if error.status != 409:
                raise
        return job_name

    def reconcile(self, name: str) -> None:
        place = (GROUP, VERSION, self.namespace, PLURAL, name)
        backup = self.backups.get_namespaced_custom_object(*place)
        if "job" not in backup.get("status", {}):
            backup["status"] = {"job": self.start_job(backup)}
            self.backups.replace_namespaced_custom_object_status(*place, backup)
            logging.info("backup %s runs as job %s", name, backup["status"]["job"])

    def list_and_watch(self) -> None:
        place = (GROUP, VERSION, self.namespace, PLURAL)
        listed = self.backups.list_namespaced_custom_object(*place)
        for backup in listed["items"]:
            self.reconcile(backup["metadata"]["name"])
        since = listed["metadata"]["resourceVersion"]
        for event in watch.Watch().stream(self.backups.list_namespaced_custom_object, *place, resource_version=since):
            if event["type"] in ("ADDED", "MODIFIED"):
                self.reconcile(event["object"]["metadata"]["name"])

    def run(self) -> None:
        while True:
            try:
                self.list_and_watch()
            except ApiException as error:
                logging.warning("the API answered %s; starting over", error.status)
            except HTTPError as error:
                logging.warning("the connection failed (%s); starting over", error)
            time.sleep(RETRY_PAUSE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("namespace")
    parser.add_argument("--fixed", action="store_true")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="controller: %(message)s")
    config.load_kube_config()
    Controller(arguments.namespace, arguments.fixed).run()


if __name__ == "__main__":
    main()
