import pytest

from pipeline.clients.command import Completed
from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.pods import list_pods
from pipeline.clients.kubernetes.resources import KubeError
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.errors import InputError
from pipeline.formats.params import convert
from tests.rig.kubelet import Answer


def expression(operator, *values):
    return {"matchExpressions": [{"key": "role", "operator": operator, "values": list(values)}]}


async def test_selectors_agree_with_the_api_server(cluster, clients):
    pods = {"a": {"role": "worker"}, "b": {"role": "login"}, "c": {}, "d": {"role": ""}}
    for name, labels in pods.items():
        cluster.create_pod(name, labels=labels)
    for given, expected in [
        ({}, "abcd"),
        ({"matchLabels": {"role": "worker"}}, "a"),
        (expression("In", "worker", "login"), "ab"),
        (expression("NotIn", "worker"), "bcd"),
        (expression("Exists"), "abd"),
        (expression("DoesNotExist"), "c"),
    ]:
        selector = convert(given, LabelSelector)
        assert "".join(pod.name for pod in await list_pods(clients, "default", selector)) == expected
        assert "".join(name for name, labels in pods.items() if selector.matches(labels)) == expected


@pytest.mark.parametrize(
    "given", [expression("In"), expression("Exists", "a"), expression("Gt", "1"), {"matchLabels": {"a": "b,c=d"}}]
)
def test_a_bad_selector_is_refused(given):
    with pytest.raises(InputError):
        convert(given, LabelSelector)


@pytest.fixture
async def pod(cluster, kubelet, clients):
    cluster.create_node("n")
    containers = [{"name": name, "image": "none"} for name in ("sidecar", "main")]
    annotations = {"kubectl.kubernetes.io/default-container": "main"}
    cluster.create_pod("p", "n", spec={"containers": containers}, metadata={"annotations": annotations})
    return (await list_pods(clients, "default", LabelSelector(), node="n"))[0]


async def test_exec_keeps_the_streams_apart_and_reports_the_exit_code(kubelet, clients, pod):
    kubelet.answers["p"] = Answer("\u00e9" * 10, "warning", 3, frame_size=3)
    result = await exec_in_pod(clients, pod, ["echo", "a b&command=c"], timeout=30)
    assert result == Completed("echo in pod default/p", 3, "\u00e9".encode() * 10, "warning")
    assert (kubelet.calls[0].container, list(kubelet.calls[0].command)) == ("main", ["echo", "a b&command=c"])


@pytest.mark.parametrize(
    ("answer", "options", "expected"),
    [
        (Answer("half", cut_off=True), {}, "ended before the command did"),
        (Answer("x" * 100), {"limit": 10}, "more than 10 bytes"),
        (Answer(hang=True), {"timeout": 0.5}, "in time"),
    ],
)
async def test_exec_never_returns_part_of_an_output(kubelet, clients, pod, answer, options, expected):
    kubelet.answers["p"] = answer
    with pytest.raises(KubeError, match=expected):
        await exec_in_pod(clients, pod, ["ibnetdiscover"], **{"timeout": 30} | options)
