"""Fixtures for the real components."""

import pytest

from tests.rig.kubernetes import Cluster


@pytest.fixture(scope="session")
def running_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, isolated_environment, monkeypatch):
    """An empty cluster. $KUBECONFIG names a user that is this test's alone."""
    running_cluster.reset()
    monkeypatch.setenv("KUBECONFIG", str(running_cluster.kubeconfig))
    return running_cluster


@pytest.fixture
def kubelet(cluster):
    return cluster.kubelet
