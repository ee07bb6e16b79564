"""A mixed cluster under a real slurmctld: NVL72 racks, HGX units and nodes that have only Ethernet."""

import uuid

import yaml

from pipeline.formats.slurm_topology import read_sections
from pipeline.model.hostlist import compress, expand
from tests.rig.slurm import Slurmctld
from tests.support.fabrics import Layout
from tests.support.program import eventually, save

RACK = 18
CPU = expand("cpu[01-16]")
UNITS = [expand(f"hgx{unit}n[1-8]") for unit in (1, 2)]
TIMEOUT = "ibwarn: [7] _do_madrpc: recv failed: Connection timed out"


def trays(rack):
    return expand(f"r{rack}n[01-{RACK}]")


def group_of(host):
    return "cpu" if host in CPU else host.partition("n")[0]


class Site:
    """What the hardware is like, and what `pdsh` finds there. `form` is `tree`, `block` or `partitions`."""

    def __init__(self, folder, fake_command, form, racks=4):
        self.folder, self.form, self._fake_command = folder, form, fake_command
        self.path = folder / "slurm" / ("topology.yaml" if form == "partitions" else "topology.conf")
        self.racks = list(range(1, racks + 1))
        # The hosts that are powered off, and what each sick tray's nvidia-smi says.
        self.off, self.sick = set(), {}
        # How often each group's leaf has been swapped, and each rack's clique has got a new ID.
        self.swaps, self.boots = {}, {}
        # The trays that a half-built rack still lacks, and the hosts that are cabled to another group's leaf.
        self.unbuilt, self.recabled = set(), {}
        self.path.parent.mkdir()
        self.path.write_text(self.hand_kept())
        self.slurm = Slurmctld(self.path.parent, self.hosts, partitions=self._partitions())
        fake_command(
            "pdsh", f'cd {folder}; case " $* " in *" -N "*) cat scan; cat warnings >&2;; *) cat cliques;; esac'
        )
        self.show()

    def __enter__(self):
        self.slurm.__enter__().install_scontrol(self._fake_command)
        return self

    def __exit__(self, *_):
        self.slurm.__exit__()

    @property
    def groups(self):
        return {group_of(hosts[0]): hosts for hosts in (*map(trays, self.racks), *UNITS)}

    @property
    def hosts(self):
        return [*(host for hosts in self.groups.values() for host in hosts), *CPU]

    def _partitions(self):
        gb200 = [host for rack in self.racks for host in trays(rack)]
        members = {"gb200": gb200, "hgx": [*UNITS[0], *UNITS[1]], "cpu": CPU, "x86": [*UNITS[0], *UNITS[1], *CPU]}
        # With blocks beside a tree, no topology has all nodes.
        members |= {"all": members["x86"]} if self.form == "partitions" else {}
        return {
            name: f"Nodes={compress(hosts)}"
            + (f" Topology={'nvlink' if name == 'gb200' else 'fabric'}" if self.form == "partitions" else "")
            for name, hosts in members.items()
        }

    def hand_kept(self):
        leaves = {f"ib-{group}": compress(hosts) for group, hosts in self.groups.items()} | {"eth-cpu": "cpu[01-16]"}
        blocks = {f"rack{rack}": compress(trays(rack)) for rack in self.racks}
        if self.form == "tree":
            lines = [f"SwitchName={leaf}\tNodes={hosts}" for leaf, hosts in leaves.items()]
            return "\n".join(["# Kept by hand", *lines, f"SwitchName=core Switches={','.join(leaves)}", ""])
        if self.form == "block":
            return "".join(f"BlockName={name} Nodes={hosts}\n" for name, hosts in blocks.items()) + "BlockSizes=18\n"
        switches = [{"switch": leaf, "nodes": hosts} for leaf, hosts in leaves.items() if not leaf.startswith("ib-r")]
        switches.append({"switch": "core", "children": ",".join(one["switch"] for one in switches)})
        block = {"block_sizes": [18, 36, 72], "blocks": [{"block": b, "nodes": hosts} for b, hosts in blocks.items()]}
        entries = [
            {"topology": "fabric", "cluster_default": True, "tree": {"switches": switches}},
            {"topology": "nvlink", "block": block},
        ]
        return yaml.safe_dump(entries, sort_keys=False)

    def config(self, **settings):
        params = {"topologyConfigPath": str(self.path), "reconfigure": True, "minReconfigureInterval": "0s"}
        if self.form == "partitions":
            params["topologies"] = {
                "fabric": {"plugin": "topology/tree", "partition": "x86", "clusterDefault": True},
                "nvlink": {"plugin": "topology/block", "partition": "gb200"},
            }
        else:
            params["plugin"] = f"topology/{self.form}"
        provider = {"name": "infiniband-bm", "params": {"scanFrom": "sm1", "accelerator": {"source": "nvidia-smi"}}}
        sinks = [{"name": "slurm", "engine": "slurm", "params": params}]
        return {"provider": provider, "inventory": "slurm", "stateFile": "state.json", "sinks": sinks} | settings

    def layout(self):
        """Two racks share a pair of spines, and so do the HGX units."""
        layout, pods = Layout(), set()
        for group in self.groups:
            leaf, pod = f"{group}-{self.swaps.get(group, 0)}", (int(group[1:]) + 1) // 2 if group[0] == "r" else 0
            hosts = [host for host in self.hosts if self.recabled.get(host, group_of(host)) == group]
            layout.plug([host for host in hosts if host not in self.off and host not in self.unbuilt], leaf)
            layout.join([leaf], [f"spine{pod}a", f"spine{pod}b"])
            pods.add(pod)
        layout.join([f"spine{pod}{side}" for pod in sorted(pods) for side in "ab"], ["core-a", "core-b"])
        return layout

    def show(self, capture=None, warnings=""):
        """Have the next scan find the hardware as it is, or else this capture."""
        save(self.folder / "warnings", warnings)
        save(self.folder / "scan", self.layout().capture() if capture is None else capture)
        said = dict.fromkeys((*UNITS[0], *UNITS[1]), "[N/A], [N/A]")
        for rack in self.racks:
            said |= dict.fromkeys(trays(rack), f"{uuid.uuid5(uuid.NAMESPACE_OID, f'{rack} {self.boots.get(rack)}')}, 1")
        answers = (
            f"{host}: {text}\n" for host, text in (said | self.sick).items() if host not in self.off | self.unbuilt
        )
        save(self.folder / "cliques", "".join(answers))

    def set_power(self, hosts, is_on):
        self.off = self.off - set(hosts) if is_on else self.off | set(hosts)
        state = ["State=RESUME"] if is_on else ["State=DRAIN", "Reason=maintenance"]
        self.show()
        self.slurm.run("scontrol", "update", f"NodeName={compress(hosts)}", *state)

    def add_rack(self, built=RACK):
        self.racks.append(self.racks[-1] + 1)
        self.slurm.configure(self.hosts, self._partitions())
        self.slurm.run("scontrol", "reconfigure")
        if unbuilt := trays(self.racks[-1])[built:]:
            self.unbuilt.update(unbuilt)
            self.slurm.run("scontrol", "update", f"NodeName={compress(unbuilt)}", "State=DRAIN", "Reason=unbuilt")

    def complete_racks(self):
        unbuilt, self.unbuilt = self.unbuilt, set()
        self.show()
        self.slurm.run("scontrol", "update", f"NodeName={compress(unbuilt)}", "State=RESUME")

    def units(self):
        """The leaves and blocks of the file and those that slurmctld holds, in order and with their nodes."""
        text, is_yaml = self.path.read_text(), self.form == "partitions"
        sections = read_sections(text, is_yaml=is_yaml)
        units = [unit for one in sections for unit in (*sorted(one.switches, key=lambda u: u.name), *one.blocks)]
        written = {unit.name: set(expand(unit.nodes or "")) for unit in units if not unit.children}
        return written, {
            name: hosts for one in sections for name, hosts in self.slurm.members(*[one.name] * is_yaml).items()
        }

    def discover(self, server):
        """Returns once a discovery has seen the hardware as it is now, and the sink has dealt with it."""
        server.generate({"engine": {"name": "graph"}})

        def is_done():
            status = server.status()
            sink = status["sinks"]["slurm"]
            assert sink["state"] == "ok" and sink["revision"] == status["revision"], status
            return status

        return eventually(is_done, timeout=120)

    def spread(self, count, partition):
        """The racks or units that a job would get. There are none if it is refused."""
        return {group_of(host) for host in self.slurm.placement(count, f"--partition={partition}")}
