"""The plugin on real labs. Each test runs a suite of its own, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HEAD = """
import subprocess, pytest, kubefault, kubernetes

def kubectl(words, *flags):
    return subprocess.run(["kubectl", *words.split(), *flags], capture_output=True, text=True)

REFUSE = {"match": {"verb": "create", "resource": "configmaps"}, "fault": {"error": "forbidden"}}
"""
PLAN = """
apiVersion: kubefault/v1
kind: Plan
rules: [{name: refuse, match: {link: kube, verb: create, resource: %s}, fault: {error: forbidden}}]
"""


def processes_under(folder):
    """A lab's processes have its folders among their arguments."""
    listed = subprocess.run(["ps", "-Aww", "-o", "args="], capture_output=True, text=True, check=True)
    return [line for line in listed.stdout.splitlines() if str(folder) in line]


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    """A suite that misses its lab reaches nothing: no server can listen on port 0."""
    nowhere = {"name": "it", "cluster": {"server": "https://127.0.0.1:0"}}
    context = {"name": "it", "context": {"cluster": "it"}}
    (tmp_path / "config").write_text(
        json.dumps({"clusters": [nowhere], "contexts": [context], "current-context": "it"})
    )
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_a_block_meets_its_fault_and_a_failure_says_what_fired(pytester):
    pytester.makepyfile(
        HEAD
        + """
def test_only_inside(kubefault_lab):
    with kubefault.fault(**REFUSE) as faults:
        assert "forbidden" in kubectl("create configmap a").stderr
        assert kubectl("create configmap b", f"--kubeconfig={kubefault_lab.direct_kubeconfig}").returncode == 0
    assert faults.counters("fault") == kubefault.Counters(matched=1, fired=1, skipped=0)
    assert kubectl("create configmap a").returncode == 0

def test_fails(kubefault_kubeconfig):
    with kubefault.fault(**REFUSE):
        kubectl("create configmap doomed").check_returncode()

def test_lifted_after_a_failure(kubefault_lab):
    kubectl("create configmap doomed").check_returncode()

def test_never_fired(kubefault_lab):
    with kubefault.fault(**REFUSE):
        kubectl("get configmaps")

def test_mistakes(kubefault_lab):
    for arguments, settings, cause in [([], {"fault": "hnag"}, "did you mean `hang`"), (["slow-disc"], {}, "slow-disk")]:
        with pytest.raises(kubefault.KubefaultError, match=cause), kubefault.fault(*arguments, **settings):
            pass

def test_a_client_that_was_imported_before(kubefault_lab):
    kubernetes.config.load_kube_config()
    with kubefault.fault(**REFUSE), pytest.raises(kubernetes.client.ApiException, match="Forbidden"):
        kubernetes.client.CoreV1Api().create_namespaced_config_map("default", {"metadata": {"name": "c"}})
    direct = kubernetes.client.CoreV1Api(kubernetes.config.new_client_from_config(kubefault_lab.direct_kubeconfig))
    assert "c" not in [each.metadata.name for each in direct.list_namespaced_config_map("default").items]

def test_without_a_lab():
    with pytest.raises(kubefault.KubefaultError, match="ask for the fixture"):
        kubefault.fault("slow-disk")
"""
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=5, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*_ test_fails _*",
            "fault: matched 1, fired 1, skipped 0; *",
            '*"outcome":"fired"*"name":"doomed"*',
            "*_ test_never_fired _*",
            "*a rule never fired: fault, on kube calls with verb create, resource configmaps",
        ]
    )


def test_the_marker_runs_a_test_under_each_plan_also_with_xdist(pytester, scratch):
    pytester.makefile(".yaml", maps=PLAN % "configmaps", pods=PLAN % "pods")
    pytester.makepyfile(
        HEAD
        + """
@pytest.fixture
def set_up(request):
    assert kubectl("create configmap set-up --dry-run=server").returncode == 0

@pytest.mark.kubefault("maps.yaml", "pods.yaml", "slow-disk")
def test_it(set_up, request):
    assert ("forbidden" in kubectl("create configmap a").stderr) == ("maps" in request.node.name)
"""
    )
    result = pytester.runpytest_subprocess("--numprocesses=2")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*a rule never fired: refuse, *", "refuse: matched 0, *", "FAILED *pods.yaml*"])
    assert processes_under(scratch) == []


def test_a_lab_that_cannot_start_says_why(pytester):
    pytester.makeini("[pytest]\nkubefault_lab = --etcd-members=0")
    pytester.makepyfile("def test_it(kubefault_lab): pass")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*the lab did not start*", "*--etcd-members*"])


def test_no_process_outlives_a_pytest_that_is_killed(pytester, scratch):
    pytester.makepyfile("import time\ndef test_it(kubefault_lab): open('ready', 'w'); time.sleep(600)")
    with subprocess.Popen([sys.executable, "-m", "pytest"], stdout=subprocess.DEVNULL) as suite:
        try:
            wait_until(Path("ready").exists)
            assert any("kube-apiserver" in line for line in processes_under(scratch))
        finally:
            os.kill(suite.pid, signal.SIGKILL)
    wait_until(lambda: processes_under(scratch) == [])
