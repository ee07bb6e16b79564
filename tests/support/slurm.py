"""Topologies for tests of Slurm output, and a reader of that output."""

import re

import pytest

from pipeline.model.hostlist import expand
from pipeline.model.topology import Node, Topology
from pipeline.runtime.components import Plan
from pipeline.state.store import StateStore
from tests.support.components import make_sink
from tests.support.program import save

AWKWARD = [
    "leaf 1", "leaf_1", "a\nSwitchName=evil Nodes=n1", "x#y", "r[1-2]", "a,b", "$(id)", "-n", "a:b", "block{1}", 'q"',
    "it's", "tail\\", "\u00e9t\u00e9", "\x1b[2J", "L" * 70, "L" * 71, "s" + "9" * 22, "007", "7", "1e3", "true", "null",
    "no-topology", "s", "s01", "s1", "s2", "a=b", "a/b+c", "*", "~",
]  # fmt: skip


def rack(hosts, path="", domain=None, sub_domain=None):
    """`path` is switch IDs, closest first, as a tuple or parted by spaces."""
    switches = tuple(path.split()) if isinstance(path, str) else path
    return {name: Node(f"i-{name}", "", switches, domain, sub_domain) for name in expand(hosts)}


def topology(*racks, **more):
    return Topology({name: node for nodes in racks for name, node in nodes.items()}, **more)


def random_topology(chance, sub_domains=False):
    """Awkward names, uneven racks, hosts outside domains, on inner switches and on none."""
    switches = chance.sample(AWKWARD, 9)
    root, spines, leaves = switches[0], switches[1:3], switches[3 : chance.randint(5, 9)]
    paths = [(leaf, chance.choice(spines), root) for leaf in leaves]
    paths += chance.sample([paths[0][1:], (root,), ()], chance.randint(0, 2))
    domains = [*chance.sample(AWKWARD, len(paths) - 1), chance.choice([None, "last"])]
    racks = []
    for number, (path, domain) in enumerate(zip(paths, domains, strict=True)):
        for host in range(1, chance.randint(2, 9) + 1):
            name = chance.choice([f"r{number}n{host}", f"r{number}n{host:02}", f"{number}{host}", f"g{host}-{number}x"])
            part = chance.choice(["a", "b b", None]) if sub_domains and domain else None
            racks.append(rack(name, path, domain, part))
    return topology(*racks, no_topology=True)


async def rendered(wiring, **params):
    return (await make_sink("slurm", {"slurmVersion": "26.05"} | params).engine.plan(wiring)).output


def units(text):
    """The nodes of each leaf or block in a topology.conf, in the file's order."""
    found = re.findall(r"^(?:SwitchName=(\S+) Nodes=(\S+)|BlockName=(\S+)(?: Nodes=(\S+))?)$", text, re.MULTILINE)
    return {leaf or block: set(expand(hosts or members)) for leaf, hosts, block, members in found}


class FakeScontrol:
    """A `scontrol` that answers from files. Each reconfigure notes the topology file as it was then."""

    def __init__(self, fake_command, folder, topology_file):
        self._folder = folder / "scontrol"
        self._folder.mkdir()
        fake_command(
            "scontrol",
            f"""cd {self._folder}; echo "$*" >>calls
[ "$1" != reconfigure ] || cat {topology_file} >seen
. ./"$(echo "$*" | tr ' ' _).sh" """,
        )
        (self._folder / "calls").touch()
        self.answer("--version", "slurm 26.05.1")
        self.answer("ping", "Slurmctld(primary) at head is UP")
        self.answer("reconfigure")

    def answer(self, arguments, text="", code=0, first=":"):
        """`first` is a shell command to run before answering."""
        save(self._folder / f"{arguments.replace(' ', '_')}.sh", f"{first}\ncat <<'END'\n{text}\nEND\nexit {code}\n")

    def has_nodes(self, **states):
        self.answer("show nodes -o", "\n".join(f"NodeName={name} State={state}" for name, state in states.items()))

    def has_partitions(self, drained="", **hostlists):
        partitions = {}
        for name, hosts in hostlists.items():
            for host in expand(hosts):
                partitions.setdefault(host, []).append(name)
        states = dict.fromkeys(partitions, "IDLE") | dict.fromkeys(expand(drained), "IDLE+DRAIN")
        self.has_nodes(**{host: f"{states[host]} Partitions={','.join(names)}" for host, names in partitions.items()})

    def count(self, arguments):
        return (self._folder / "calls").read_text().splitlines().count(arguments)

    @property
    def seen(self):
        return (self._folder / "seen").read_text()


@pytest.fixture(name="scontrol")
def fake_scontrol(fake_command, tmp_path):
    """For the topology.conf in `tmp_path`."""
    return FakeScontrol(fake_command, tmp_path, tmp_path / "topology.conf")


def parents(text):
    """The parent of each switch in a topology.conf."""
    found = re.findall(r"^SwitchName=(\S+) Switches=(\S+)$", text, re.MULTILINE)
    return {child: parent for parent, children in found for child in expand(children)}


class ConfiguredSink:
    """Writes a file in `folder`. Each write is made by a new engine, as after a restart."""

    def __init__(self, folder, existing=None, **params):
        self.path = folder / ("topology.yaml" if "topologies" in params else "topology.conf")
        self.params = {"topologyConfigPath": str(self.path), "slurmVersion": "26.05"} | params
        self.store, self.plan, self.held = StateStore(), None, ""
        if existing is not None:
            self.path.write_text(existing)

    async def write(self, *racks, params=None, **more):
        """Returns the file's text. A write that is held is accepted, and a second look must find nothing to do."""
        sink, wiring = make_sink("slurm", self.params | (params or {}), store=self.store), topology(*racks, **more)
        self.plan = await sink.deliver(wiring)
        assert isinstance(self.plan, Plan), self.plan
        self.held = self.plan.pending if self.plan.held else ""
        if self.held:
            await sink.gate.accept(self.plan.held, sink.engine.context)
            self.plan = await sink.deliver(wiring)
        # After a live move there is only that to remember.
        assert not (await sink.deliver(wiring)).writes
        assert not (await sink.engine.plan(wiring)).changes
        return self.path.read_text()

    def forget(self):
        self.store = StateStore()

    def conditions(self, kind):
        return [one.message for one in self.plan.conditions if one.kind == kind]

    def notes(self, words):
        return [note for note in (*self.plan.warnings, *self.plan.unchecked) if words in note]
