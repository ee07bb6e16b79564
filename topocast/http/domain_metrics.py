"""Each NVLink domain's nodes and healthy nodes, from what the server already watches."""

from collections import Counter
from collections.abc import Collection

from prometheus_client.core import GaugeMetricFamily, Metric

from pipeline.model.topology import Topology
from pipeline.state.document import CONFIG_FEED
from topocast.service.service import Service

MAX_DOMAIN_SERIES = 1_000
# The domains past the limit share this label, so that sums stay right.
OTHER_DOMAINS = "(other)"


async def domain_metrics(service: Service) -> list[Metric]:
    """Waits for no network."""
    topology = service.board.topology
    return domain_families(topology, await unhealthy_nodes(service, topology))


def domain_families(topology: Topology, unhealthy: Collection[str] | None) -> list[Metric]:
    """While `unhealthy` is not known, there are no series of healthy nodes."""
    own = set(sorted({place.domain for place in topology.places if place.domain})[:MAX_DOMAIN_SERIES])
    nodes, healthy = Counter[str](), Counter[str]()
    for place, names in topology.places.items():
        if place.domain:
            domain = place.domain if place.domain in own else OTHER_DOMAINS
            nodes[domain] += len(names)
            if unhealthy is not None:
                healthy[domain] += sum(name not in unhealthy for name in names)
    families: list[Metric] = []
    for name, documentation, counts in (
        ("topocast_domain_nodes", "The nodes of an NVLink domain.", nodes),
        ("topocast_domain_healthy_nodes", "Its nodes that are not down, drained, cordoned or NotReady.", healthy),
    ):
        families.append(family := GaugeMetricFamily(name, documentation, labels=["domain"]))
        for domain in sorted(counts):
            family.add_metric([domain], counts[domain])
    return families


async def unhealthy_nodes(service: Service, topology: Topology) -> Collection[str] | None:
    feed = service.feeds.running.get(CONFIG_FEED) if service.feeds else None
    if feed and feed.blueprint.inventory == "slurm":
        return topology.roster.unhealthy if topology.roster else None
    if feed and feed.blueprint.uses_kubernetes:
        from pipeline.clients.kubernetes.nodes import node_cache

        # A cordon starts no discovery, so the topology does not know of it.
        cache = await node_cache(service.clients)
        if not cache.current:
            return None
        if not cache.items.keys().isdisjoint(topology.nodes):
            usable = {name for name, node in cache.items.items() if node.ready and not (node.cordoned or node.deleting)}
            return topology.nodes.keys() - usable
    return topology.unseen
