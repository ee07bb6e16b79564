"""Fixtures for the real components."""

import pytest

from tests.rig.kubernetes import Cluster
from tests.rig.provision import outside_file

SCHEDULER_CRDS = [
    "nfd-api-crds",
    "kueue.x-k8s.io_topologies",
    "kai.scheduler_topologies",
    "topology.volcano.sh_hypernodes",
]


@pytest.fixture(scope="session")
def running_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, isolated_environment, monkeypatch, request):
    """An empty cluster. $KUBECONFIG names a user that is this test's alone."""
    running_cluster.reset(request.getfixturevalue("scheduler_crds") if "scheduler_crds" in request.fixturenames else ())
    monkeypatch.setenv("KUBECONFIG", str(running_cluster.kubeconfig))
    return running_cluster


@pytest.fixture
def scheduler_crds():
    """The `cluster` of a test that uses this has the CRDs of NFD, Kueue, KAI and Volcano."""
    return tuple(outside_file(f"crds/{name}.yaml") for name in SCHEDULER_CRDS)


@pytest.fixture
def kubelet(cluster):
    return cluster.kubelet
