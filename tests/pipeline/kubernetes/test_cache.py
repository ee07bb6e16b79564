from contextlib import suppress

import anyio
import pytest

from pipeline.clients.kubernetes import cache as cache_module
from pipeline.clients.kubernetes import stream
from pipeline.clients.kubernetes.nodes import node_cache
from pipeline.clients.kubernetes.objects import object_cache
from pipeline.clients.kubernetes.resources import CONFIG_MAPS
from pipeline.errors import TopocastError
from tests.support.kube import running, until


async def filled_cache(clients):
    cache = await node_cache(clients)
    await cache.filled()
    return cache


def recorder(heard):
    return lambda old, new: heard.append((old and old.name, new and new.name))


async def test_lists_in_pages_then_follows_changes_but_not_heartbeats(cluster, clients, monkeypatch):
    monkeypatch.setattr(stream, "PAGE_SIZE", 2)
    cluster.create_nodes({f"n{i}": {} for i in range(5)})
    cache, heard = await node_cache(clients), []
    with cache.subscribed(recorder(heard)):
        await cache.filled()
        assert len(cache.items) == 5
        cluster.patch_node_status("n0", heartbeat="2026-01-01T00:00:00Z")
        cluster.patch_node("n1", {"a": "b"})
        cluster.delete_node("n2")
        cluster.create_node("n5", provider_id="aws:///z/i-5", ready=False)
        await until(lambda: "n5" in cache.items)
    assert heard == [("n1", "n1"), ("n2", None), (None, "n5")]
    assert (cache.items["n5"].provider_id, cache.items["n5"].ready) == ("aws:///z/i-5", False)
    assert len(cluster.audit(verb="list")) == 3


async def test_after_silence_a_list_finds_the_deletion_that_was_missed(cluster, proxy, clients, monkeypatch):
    monkeypatch.setattr(stream, "WATCH_SECONDS", 1)
    monkeypatch.setattr(stream, "SILENCE_MARGIN", 1)
    cluster.create_nodes({"a": {}, "b": {}})
    cache, heard = await filled_cache(clients), []
    with cache.subscribed(recorder(heard)):
        await until(lambda: "watch" in proxy.seen)
        proxy.silence()
        cluster.delete_node("a")
        await until(lambda: heard)
    assert heard == [("a", None)]
    assert proxy.seen.count("list") >= 2


@pytest.mark.parametrize(("code", "lists"), [(410, 2), (500, 2), (429, 1)])
async def test_a_failed_watch_starts_again(cluster, proxy, clients, code, lists):
    proxy.faults["watch"] = [code]
    cache = await filled_cache(clients)
    await until(lambda: proxy.seen.count("watch") == 2)
    cluster.create_node("a")
    await until(lambda: "a" in cache.items)
    assert proxy.seen.count("list") == lists


async def test_a_list_that_breaks_off_removes_nothing(cluster, proxy, clients, monkeypatch):
    monkeypatch.setattr(stream, "PAGE_SIZE", 1)
    cluster.create_nodes({"a": {}, "b": {}})
    proxy.faults = {"watch": [410], "list": [None, None, None, 500]}
    cache, heard = await filled_cache(clients), []
    with cache.subscribed(recorder(heard)):
        await until(lambda: proxy.seen.count("watch") == 2)
    assert (sorted(cache.items), heard, proxy.seen.count("list")) == (["a", "b"], [], 6)


async def test_an_outage_is_reported_and_heals(cluster, clients, monkeypatch):
    monkeypatch.setattr(cache_module, "GRACE_SECONDS", 0.3)
    cluster.create_node("a")
    cache = await filled_cache(clients)
    cluster.stop_apiserver()
    with pytest.raises(TopocastError, match="no connection to the API server"):
        await cache.follow(lambda old, new: None)
    with pytest.raises(TopocastError, match="nodes"):
        await cache.filled()
    await anyio.to_thread.run_sync(cluster.start_apiserver)
    cluster.delete_node("a")
    await until(lambda: cache.current and not cache.items)


async def test_a_missing_permission_is_named_and_heals(cluster, clients, monkeypatch):
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    monkeypatch.setenv("KUBECONFIG", str(cluster.service_account("reader", rules=[rule])[1]))
    cache = await node_cache(clients)
    with pytest.raises(TopocastError, match="grant topocast the verb list on nodes"):
        await cache.filled()
    cluster.service_account("reader", rules=[rule | {"verbs": ["list", "watch"]}])
    await until(lambda: cache.current)


async def test_our_own_write_is_seen_before_the_watch_reports_it(cluster, proxy, clients):
    cluster.create_node("a")
    cache = await filled_cache(clients)
    await until(lambda: "watch" in proxy.seen)
    proxy.silence()
    await cache.patch("a", cache.items["a"].uid, {"k": "v"}, {})
    assert cache.items["a"].labels == {"k": "v"}


async def test_a_late_event_does_not_undo_our_write(cluster, proxy, clients):
    cluster.create_node("a")
    proxy.faults["watch"] = [429]
    cache, values = await filled_cache(clients), []
    cluster.patch_node("a", {"k": "theirs"})
    await cache.patch("a", cache.items["a"].uid, {"k": "ours"}, {})
    with cache.subscribed(lambda old, new: values.append(new.labels.get("k"))):
        cluster.create_node("b")
        await until(lambda: "b" in cache.items)
    assert (values, cache.items["a"].labels) == ([None], {"k": "ours"})


async def test_an_unused_cache_stops_and_starts_again_on_demand(cluster, clients, monkeypatch):
    monkeypatch.setattr(stream, "WATCH_SECONDS", 1)
    monkeypatch.setattr(cache_module, "IDLE_SECONDS", 0.5)
    cache = await filled_cache(clients)
    await until(lambda: not cache.current)
    cluster.create_node("a")
    await cache.filled()
    assert list(cache.items) == ["a"]


async def test_a_watch_outlives_a_reload_but_not_its_last_follower(cluster, clients, monkeypatch):
    monkeypatch.setattr(cache_module, "RELOAD_SECONDS", 0.3)
    cache = await node_cache(clients)
    for _ in range(2):
        async with running(cache.follow, lambda old, new: None):
            await until(lambda: cache.current)
            await anyio.sleep(0.4)
    assert len(cluster.audit(verb="list")) == 1
    # Well before the server would end the watch.
    await until(lambda: not cache.current, timeout=stream.WATCH_SECONDS / 2)


async def test_an_unused_cache_that_is_refused_stops_asking(cluster, proxy, clients, monkeypatch):
    monkeypatch.setattr(cache_module, "REFUSED_SECONDS", 0.3)
    proxy.faults["watch"] = [403] * 1000
    cache = await node_cache(clients)
    cluster.create_node("a")
    with suppress(TopocastError):
        await cache.filled()
    await until(lambda: not cache.items)


async def test_a_late_event_does_not_bring_back_what_we_have_deleted(cluster, clients, monkeypatch):
    cluster.create_namespace("own")
    receive, late = cache_module.Cache._receive, []
    monkeypatch.setattr(cache_module.Cache, "_receive", lambda _, *event, **keys: late.append((event, keys)))
    cache = await object_cache(clients, stream.Scope(CONFIG_MAPS.within("own")))
    await cache.filled()
    await cache.delete(await cache.create("brief", {}))
    await until(lambda: len(late) == 2)
    for event, keys in late:
        receive(cache, *event, **keys)
        assert cache.items == {}
