"""The controller's test: each Backup gets exactly one Job. Its arguments go to the controller."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

HERE = Path(__file__).parent
NAMESPACE = f"test-{uuid.uuid4().hex[:8]}"
# The test's own calls go around the faults. The controller inherits KUBECONFIG, and meets them.
DIRECT = os.environ.get("KUBEFAULT_DIRECT_KUBECONFIG", "")
BACKUPS = f"/apis/example.com/v1/namespaces/{NAMESPACE}/backups"


def kubectl(*arguments, body=None):
    done = subprocess.run(["kubectl", f"--kubeconfig={DIRECT}", *arguments], input=body, capture_output=True, text=True)
    return None if done.returncode else json.loads(done.stdout)


def get(path):
    return kubectl("get", "--raw", path)


def create(path, body):
    return kubectl("create", "--raw", path, "--filename=-", body=json.dumps(body))


def wait_until(what, holds):
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"FAIL: waited in vain until {what}")
        time.sleep(0.1)


def back_up(name):
    assert create(BACKUPS, {"apiVersion": "example.com/v1", "kind": "Backup", "metadata": {"name": name}})
    wait_until(f"backup {name} has a job", lambda: "status" in get(f"{BACKUPS}/{name}"))


create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json.loads((HERE / "crd.json").read_text()))
assert create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
wait_until("backups are served", lambda: get(BACKUPS))

controller = subprocess.Popen([sys.executable, HERE / "controller.py", NAMESPACE, *sys.argv[1:]])
try:
    for name in ["orders", "users", "invoices"]:
        back_up(name)
finally:
    controller.terminate()
    controller.wait()

recorded = sorted(backup["status"]["job"] for backup in get(BACKUPS)["items"])
started = sorted(job["metadata"]["name"] for job in get(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs")["items"])
if started != recorded:
    sys.exit(f"FAIL: {len(recorded)} backups have {len(started)} jobs: {', '.join(started)}")
print("ok: each backup has one job")
