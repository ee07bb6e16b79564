import pytest

from pipeline import mappings
from pipeline.clients.kubernetes.nodes import node_cache
from tests.support.kube import seen


@pytest.mark.parametrize("kept", [1, 16])
async def test_two_snapshots_tell_what_changed_however_far_apart_they_are(cluster, clients, monkeypatch, kept):
    monkeypatch.setattr(mappings, "_VERSIONS_KNOWN", kept)
    cluster.create_nodes({name: {} for name in "abcd"})
    cache = await node_cache(clients)
    await cache.filled()
    before = cache.snapshot()
    assert cache.snapshot() is before
    cluster.delete_node("a")
    cluster.patch_node("b", {"x": "y"})
    cluster.patch_node("c", {"x": "y"})
    await seen(clients, lambda nodes: nodes["c"].labels.get("x"))
    assert sorted(mappings.differing(before, cache.snapshot())) == ["a", "b", "c"]
    cluster.patch_node("c", {"x": None})
    cluster.create_node("e")
    await seen(clients, lambda nodes: "e" in nodes)
    assert sorted(mappings.differing(before, cache.snapshot())) == ["a", "b", "e"]
    assert sorted(before) == list("abcd")
