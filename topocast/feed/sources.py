"""Chooses the sources that suit a feed whose config names none."""

from collections.abc import Iterator

from pipeline.model.inventory import NodeKeys
from pipeline.model.pools import PRODUCT_LABEL
from stages.discovery.cluster import Cluster
from topocast.config.settings import SourceSettings
from topocast.feed.blueprint import InventoryKind

# A source, what it follows on a Node, and the ID of the one provider that it reruns.
ChosenSource = tuple[SourceSettings, NodeKeys, str]


def selector_keys(cluster: Cluster) -> NodeKeys:
    selectors = [selector for _, selector in cluster.overrides]
    selectors += (selector for one in cluster.providers for selector in (one.selector, one.provider.node_selector()))
    selectors += (pool.selector for pool in cluster.pools)
    return NodeKeys(frozenset({PRODUCT_LABEL}.union(*selectors)))


def all_keys(cluster: Cluster, identity: NodeKeys) -> NodeKeys:
    keys = identity | selector_keys(cluster)
    for entry in cluster.providers:
        keys |= entry.provider.node_keys()
    return keys


def default_sources(cluster: Cluster, inventory: InventoryKind, identity: NodeKeys) -> Iterator[ChosenSource]:
    """With several providers, a change to what only one of them reads reruns only that one."""
    is_alone = len(cluster.providers) == 1
    for entry in cluster.providers:
        provider, owner = entry.provider, "" if is_alone else entry.id
        for kind, params in provider.default_sources():
            yield SourceSettings(kind, dict(params)), all_keys(cluster, identity), owner
        if (
            not is_alone
            and (inventory == "kubernetes" or provider.uses_kubernetes)
            and provider.node_keys() != NodeKeys()
        ):
            selector = {**provider.node_selector(), **entry.selector}
            yield SourceSettings("nodes", {"nodeSelector": selector}), provider.node_keys(), owner
    if cluster.uses_kubernetes:
        is_limited = is_alone and not cluster.overrides
        selector = dict(cluster.providers[0].provider.node_selector()) if is_limited else {}
        keys = all_keys(cluster, identity) if is_alone else identity | selector_keys(cluster)
        yield SourceSettings("nodes", {"nodeSelector": selector}), keys, ""
    if inventory == "slurm":
        yield SourceSettings("slurm"), NodeKeys(), ""
    yield SourceSettings("interval"), NodeKeys(), ""
