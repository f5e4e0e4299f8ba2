"""The fixtures and the marker. pytest finds them by the package's entry point."""

import sys
from collections.abc import Generator, Iterator

import pytest

from .faults import RunningTest, fault, running_tests
from .lab import Lab, running_lab

PLAN = "kubefault_plan"
#: They would go on taking the user's own cluster.
READ_KUBECONFIG_AT_IMPORT = [
    f"{package}.config{module}" for package in ("kubernetes", "kubernetes_asyncio") for module in ("", ".kube_config")
]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("kubefault_lab", "flags for `kubefault lab`", type="args", default=["--no-controllers"])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kubefault(*plans): run the test once under each of these plans")


@pytest.fixture(scope="session")
def kubefault_session_lab(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """The lab, for fixtures of a wider scope than a test's. Under xdist each worker has its own."""
    with running_lab(tmp_path_factory.mktemp("kubefault"), pytestconfig.getini("kubefault_lab")) as lab:
        yield lab


@pytest.fixture
def kubefault_lab(
    kubefault_session_lab: Lab, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Lab]:
    """The lab. For this test, KUBECONFIG and PATH lead to it, and `kubefault.fault` acts on it."""
    for name, value in kubefault_session_lab.environment.items():
        if value is None:
            monkeypatch.delenv(name, raising=False)
        else:
            monkeypatch.setenv(name, value)
    for module in filter(None, map(sys.modules.get, READ_KUBECONFIG_AT_IMPORT)):
        monkeypatch.setattr(module, "KUBE_CONFIG_DEFAULT_LOCATION", kubefault_session_lab.kubeconfig, raising=False)

    def explain(text: str) -> None:
        request.node.add_report_section("call", "kubefault", text)

    running_tests.append(RunningTest(kubefault_session_lab, request.path.parent, explain))
    yield kubefault_session_lab
    running_tests.pop()


@pytest.fixture
def kubefault_kubeconfig(kubefault_lab: Lab) -> str:
    """The kubeconfig whose calls meet the faults."""
    return kubefault_lab.kubeconfig


@pytest.fixture(autouse=True)
def kubefault_plan(request: pytest.FixtureRequest) -> str | None:
    """The plan of the marker that this run of the test is under, if any."""
    plan: str | None = getattr(request, "param", None)
    # This comes before the test's other fixtures, which would otherwise still reach the user's own cluster.
    if plan is not None or "kubefault_lab" in request.fixturenames:
        request.getfixturevalue("kubefault_lab")
    return plan


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    markers = list(metafunc.definition.iter_markers("kubefault"))
    if not markers:
        return
    if any(marker.kwargs or not marker.args for marker in markers):
        pytest.fail(f"{metafunc.definition.nodeid}: the marker `kubefault` takes one or more plans", pytrace=False)
    plans = list(dict.fromkeys(str(plan) for marker in markers for plan in marker.args))
    metafunc.parametrize(PLAN, plans, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """The plan is in force for the test itself, and not for its fixtures."""
    __tracebackhide__ = True
    if item.get_closest_marker("kubefault") is None:
        return (yield)
    plan = getattr(item, "funcargs", {}).get(PLAN)
    if plan is None:
        pytest.fail("the marker `kubefault` needs a test that pytest can parametrize, unlike unittest's", pytrace=False)
    with fault(plan):
        return (yield)
