import pytest

from pipeline.clients.kubernetes.pods import pod_cache
from pipeline.errors import InputError
from tests.support.components import wiring
from tests.support.kube import open_clients_fixture, running, until  # noqa: F401

WORKER = {"role": "worker"}


def pods_source(clients, params):
    config = {"provider": "test", "sinks": [{"engine": "k8s"}], "sources": [{"kind": "pods", "params": params}]}
    return wiring(clients, **config).config_feed().sources["pods"][0]


async def test_readiness_and_deletion_trigger_in_every_namespace(cluster, clients):
    source, reasons = pods_source(clients, {"podSelector": {"matchLabels": WORKER}}), []
    cluster.create_pod("old", "n", labels=WORKER)
    async with running(source.watch, reasons.append):
        await (await pod_cache(clients, "", source.params.pod_selector)).filled()
        cluster.create_pod("other", "n")
        cluster.create_pod("p", "n", "slurm", WORKER, ready=False)
        cluster.request("PATCH", "/api/v1/namespaces/default/pods/old", {"metadata": {"labels": {"more": "x"}}})
        cluster.set_pod_ready("p", True, "slurm")
        cluster.set_pod_ready("p", False, "slurm")
        cluster.delete_pod("old")
        await until(lambda: "pod default/old went" in reasons)
    assert reasons == ["pod slurm/p is ready", "pod slurm/p is not ready", "pod default/old went"]


def test_a_plain_label_map_is_not_taken_for_all_pods():
    with pytest.raises(InputError, match="matchLabels"):
        pods_source(None, {"podSelector": WORKER})
