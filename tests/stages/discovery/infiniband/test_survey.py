import anyio
import pytest

from pipeline.errors import TopocastError, UpstreamError
from stages.discovery.providers.fabrics.infiniband import survey
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch
from tests.support.components import virtual_time  # noqa: F401


def names(prefix, count):
    return [f"{prefix}{number:03d}" for number in range(count)]


class Site:
    """Subnets by name. Nodes on none fail, unless they are `unnamed`: those are on subnet `a` and show on no scan."""

    def __init__(self, subnets, others=(), unnamed=()):
        self.subnets, self.unnamed, self.broken, self.hung, self.seconds = subnets, unnamed, set(), set(), 1
        self.nodes = [*others, *unnamed, *(node for nodes in subnets.values() for node in nodes)]
        self._survey = survey.Survey()

    async def run(self, **options):
        self.tried, started = [], anyio.current_time()
        coverage = await self._survey.run(self.nodes, self.nodes, self._scan, self._nodes_in, **options)
        self.took = anyio.current_time() - started
        return coverage

    async def _scan(self, host):
        self.tried.append(host)
        await anyio.sleep(120 if host in self.hung else self.seconds)
        subnet = next((name for name, nodes in self.subnets.items() if host in nodes), host in self.unnamed and "a")
        if not subnet or host in self.broken | self.hung:
            raise UpstreamError("no luck")
        return Scan({subnet: Switch("", {}, ())})

    async def _nodes_in(self, scan):
        return self.subnets[next(iter(scan.switches))]


async def test_one_scan_for_each_subnet_and_another_node_when_one_fails():
    site = Site({"a": names("a", 50), "b": names("b", 50)})
    site.broken = {"a000"}
    assert not (await site.run()).unknown
    assert site.tried == ["a000", "b000", "a032"]
    await site.run()
    assert site.tried == ["b000", "a032"]


async def test_nodes_with_no_adapter_neither_hide_the_fabric_nor_cost_a_scan_each():
    site = Site({"a": names("gpu", 8)}, others=names("cpu", 40))
    counts = []
    for _ in range(8):
        coverage = await site.run()
        counts.append(len(site.tried))
    assert counts == [10, 9, 9, 9, 9, 2, 2, 2]
    assert (coverage.unknown, coverage.cut_off) == (set(names("cpu", 40)), set())


async def test_unnamed_nodes_are_believed_for_a_while():
    site = Site({"a": names("gpu", 8)}, unnamed=names("new", 5))
    counts = []
    for pause in (0, 0, 0, survey.SETTLED_SECONDS):
        await anyio.sleep(pause)
        await site.run()
        counts.append(len(site.tried))
    assert counts == [4, 2, 1, 2]


async def test_a_subnet_that_cannot_be_scanned_is_unknown_but_an_unplugged_node_is_absent():
    site = Site({"a": names("a", 4), "b": names("b", 4)})
    await site.run()
    site.subnets["a"].remove("a003")
    site.broken = set(names("b", 4))
    for _ in range(2):
        coverage = await site.run()
        assert coverage.unknown == coverage.cut_off == site.broken
    site.broken.remove("b001")
    assert not (await site.run()).unknown


async def test_a_hanging_node_costs_only_some_patience():
    site = Site({"a": names("a", 4)})
    site.hung = {"a000"}
    await site.run()
    assert (site.tried, site.took) == (["a000", "a002"], survey.PATIENCE_SECONDS + 1)


async def test_a_node_off_the_fabric_that_hangs_is_waited_for_only_once():
    site = Site({"a": names("a", 4)}, others=["z"])
    site.hung = {"z"}
    await site.run()
    await site.run()
    assert site.took == survey.PATIENCE_SECONDS + 1


async def test_a_slow_fabric_is_soon_scanned_only_once():
    site = Site({"a": names("a", 9)})
    site.seconds = 25
    await site.run()
    await site.run()
    assert site.tried == ["a000"]


async def test_what_was_scanned_survives_the_deadline():
    site = Site({"a": names("a", 2), "b": names("b", 2)})
    site.hung = set(names("b", 2))
    coverage = await site.run(timeout=30)
    assert (len(coverage.scans), coverage.unknown, site.took) == (1, site.hung, 30)


async def test_failing_everywhere_is_bounded_and_the_next_run_tries_others():
    site = Site({}, others=names("cpu", 500))
    tried = set()
    for _ in range(2):
        with pytest.raises(TopocastError, match=r"failed on 32 nodes .* no luck"):
            await site.run()
        tried.update(site.tried)
    assert len(tried) == 64


async def test_doubtful_nodes_come_last():
    site = Site({"a": names("a", 3)})
    await site.run(doubtful={"a000", "a002"})
    assert site.tried == ["a001"]
