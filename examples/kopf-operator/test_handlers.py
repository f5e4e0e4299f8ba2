"""Run with `pytest`, once kubefault's wheel, kopf and kubernetes are installed. With `BUG=1` the first test fails."""

import subprocess
import sys
import uuid
from pathlib import Path

import kubefault
import pytest


@pytest.fixture
def kubectl(kubefault_lab):
    """The test's own calls bypass the faults. Each test has a namespace of its own."""
    namespace = f"test-{uuid.uuid4()}"

    def run(words):
        flags = [f"--kubeconfig={kubefault_lab.direct_kubeconfig}", f"--namespace={namespace}"]
        subprocess.run(["kubectl", *flags, *words.split()], check=True)

    run(f"create namespace {namespace}")
    handlers = Path(__file__).with_name("handlers.py")
    with subprocess.Popen([sys.executable, "-m", "kopf", "run", "--standalone", "-n", namespace, handlers]) as operator:
        try:
            yield run
        finally:
            operator.kill()


def have_greeted(kubectl):
    kubectl("create service externalname shop --external-name=example.com")
    kubectl("label service shop greet=yes")
    kubectl("wait service/shop --for=jsonpath={.metadata.labels.greeted}=yes --timeout=40s")


def test_a_create_whose_reply_is_lost(kubectl):
    lost_reply = {"timeout": {"after": "100ms", "commit": True}}
    with kubefault.fault(match={"verb": "create", "resource": "configmaps"}, when={"count": 1}, fault=lost_reply):
        have_greeted(kubectl)


@pytest.mark.kubefault("slow-disk", "lagging-watch")
def test_under_a_plan(kubectl):
    have_greeted(kubectl)
