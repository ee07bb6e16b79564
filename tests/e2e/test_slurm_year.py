"""A year in a cluster's life. After each event the real slurmctld is asked for the same jobs.

TOPOCAST_YEAR_EVENTS=300 runs the long form, and TOPOCAST_YEAR_SEED another year.
"""

import os
import random
import re

import pytest

from tests.support.fabrics import Layout
from tests.support.program import eventually
from tests.support.slurm_site import CPU, RACK, TIMEOUT, UNITS, Site, trays

EVENTS = int(os.environ.get("TOPOCAST_YEAR_EVENTS", "0"))
SEED = int(os.environ.get("TOPOCAST_YEAR_SEED", "1"))
JOBS = [*(("gb200", count) for count in (16, 18, 36, 60, 90)), ("hgx", 8), ("hgx", 12), ("cpu", 16), ("x86", 20)]
MOST_RACKS = 11


class Year:
    """Each event changes the site. It returns true if it has written and taken back files of its own."""

    def __init__(self, site, server, chance):
        self.site, self.server, self.chance = site, server, chance

    def _racks_that_are_on(self):
        return [rack for rack in self.site.racks if (self.site.off | self.site.unbuilt).isdisjoint(trays(rack))]

    def outage(self):
        site = self.site
        if site.off:
            site.set_power(sorted(site.off), is_on=True)
        else:
            hosts = self.chance.choice([hosts for hosts in site.groups.values() if site.unbuilt.isdisjoint(hosts)])
            site.set_power(self.chance.choice([hosts, hosts, hosts[:1]]), is_on=False)

    def sick_tray(self):
        site = self.site
        curable = sorted(site.sick.keys() - site.off)
        if curable and self.chance.random() < len(curable) / 2:
            del site.sick[self.chance.choice(curable)]
        else:
            tray = self.chance.choice(trays(self.chance.choice(self._racks_that_are_on())))
            site.sick[tray] = self.chance.choice(["[N/A], [N/A]", f"{self.chance.getrandbits(64):x}, 7"])

    def swapped_leaf(self):
        group = self.chance.choice(list(self.site.groups))
        self.site.swaps[group] = self.site.swaps.get(group, 0) + 1

    def new_clique_id(self):
        rack = self.chance.choice(self._racks_that_are_on())
        self.site.boots[rack] = self.site.boots.get(rack, 0) + 1

    def new_rack(self):
        if self.site.unbuilt:
            self.site.complete_racks()
        elif len(self.site.racks) < MOST_RACKS:
            self.site.add_rack(built=self.chance.choice([8, 8, RACK]))

    def moved_cable(self):
        """One HGX node goes to the other unit's leaf, or back."""
        self.site.recabled = {} if self.site.recabled else {UNITS[0][-1]: "hgx2"}

    def setting(self):
        """Block sizes are set, accepted if need be, and removed again."""
        site, server, before = self.site, self.server, set(self.site.units()[0])
        config = site.config(sources=[])
        params = config["sinks"][0]["params"]
        (params["topologies"]["nvlink"] if "topologies" in params else params)["blockSizes"] = [16]
        for settings in (config, site.config(sources=[])):
            assert server.stop() == 0
            server.configure(settings)
            server.start()
            sink = eventually(lambda: (one := server.status()["sinks"]["slurm"])["state"] != "pending" and one)
            if sink["change"]:
                assert server.call("/v1/accept", {"change": sink["change"]})[0] == 200
            site.discover(server)
        assert {name for name in before if name.startswith(("rack", "ib-"))} <= site.units()[0].keys()
        return True

    def bad_scan(self):
        site, layout, warnings = self.site, self.site.layout(), ""
        match self.chance.choice(["empty", "partial", "no spines", "storage", "another cluster"]):
            case "empty":
                layout = Layout()
            case "partial":
                layout.remove_switch(self.chance.choice(sorted(set(layout.adapters.values()))))
                warnings = TIMEOUT
            case "no spines":
                layout.cables = []
            case "storage":
                layout.adapters, layout.cables = dict.fromkeys(layout.adapters, "storage"), []
            case "another cluster":
                layout, warnings = Layout.railed([[8, 8]]), TIMEOUT
        site.show(layout.capture(), warnings)
        site.discover(self.server)
        assert not [job for job in JOBS if is_allowed(site, *job) and not site.spread(job[1], job[0])]

    def restart(self):
        assert self.server.stop() == 0
        self.server.start()


def usable(site):
    return set(site.hosts) - site.off - site.unbuilt - (set() if site.form == "tree" else site.sick.keys())


def is_allowed(site, partition, count):
    """With blocks, a job needs one, two, four or eight racks. Any will do, less what the shortest ones lack."""
    hosts = usable(site)
    if partition != "gb200":
        members = {"hgx": UNITS, "cpu": [CPU], "x86": [*UNITS, CPU]}[partition]
        return sum(len(hosts.intersection(group)) for group in members) >= count
    sizes = [len(hosts.intersection(trays(rack))) for rack in site.racks]
    width = len(sizes) if site.form == "tree" else 1 << ((count - 1) // RACK).bit_length()
    if site.form == "tree" or width == 1:
        return sum(sorted(sizes)[-width:]) >= count
    # Nodes that are only off keep their place, and a rack that lacks a tray or two keeps its neighbour.
    whole = sorted(size for rack, size in zip(site.racks, sizes, strict=True) if site.unbuilt.isdisjoint(trays(rack)))
    return sum(whole[:width]) >= count or (len(whole) > 2 * width and whole[1] == RACK)


def shape(site):
    """The leaves, the blocks in their order, and their sizes."""
    return list(site.units()[0]), re.findall(r"(?m)^ +- (\d+)$", site.path.read_text())


def schedule(chance):
    kinds = [Year.outage, Year.sick_tray, Year.swapped_leaf, Year.new_clique_id, Year.bad_scan, Year.restart]
    kinds += [Year.moved_cable, Year.setting, Year.new_rack]
    if EVENTS:
        return chance.choices(kinds, [8, 8, 4, 3, 5, 2, 4, 1, 2], k=EVENTS)
    return chance.sample([*kinds, Year.outage, Year.new_rack], 11)


@pytest.mark.timeout(600 + 20 * EVENTS)
@pytest.mark.parametrize("form", ["partitions", *(["tree"] if EVENTS else [])])
def test_a_year_in_a_clusters_life(tmp_path, fake_command, serve, form):
    chance = random.Random(SEED)
    with Site(tmp_path, fake_command, form) as site:
        before, had = {job: len(site.spread(job[1], job[0])) for job in JOBS}, usable(site)
        server = serve(site.config(sources=[]))
        year = Year(site, server, chance)
        for number, event in enumerate([None, *schedule(chance)]):
            reconfigures, former = site.slurm.reconfigures, shape(site)
            has_written = event(year) if event else True
            site.show()
            status, (written, held) = site.discover(server), site.units()
            now = {job: len(site.spread(job[1], job[0])) for job in JOBS}
            story = f"event {number}, {event and event.__name__}: {before} -> {now}\n{site.path.read_text()}"
            kinds = {one["kind"] for one in status["attention"]}
            assert written == held and "scheduler-stale" not in kinds, story
            assert site.sick or "scheduler-config" not in kinds, story
            assert has_written or shape(site) != former or site.slurm.reconfigures == reconfigures, story
            assert not [job for job in JOBS if is_allowed(site, *job) and not now[job]], story
            if usable(site) >= had and not (site.recabled or event == Year.moved_cable):
                assert not [job for job in JOBS if before[job] and not 0 < now[job] <= before[job]], story
            if form == "partitions":
                assert max(now["gb200", 16], now["gb200", 18]) <= 1, story
            before, had = now, usable(site)
        assert all(name in site.path.read_text() for name in ("eth-cpu", "ib-hgx1", "core"))
        server.stop()
