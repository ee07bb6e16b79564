"""A mixed cluster on the real API server: NVL72 racks, H100 units and CPU Nodes. It knows the true hardware."""

import uuid
from dataclasses import dataclass

from tests.rig.kubernetes import node
from tests.support.fabrics import Layout
from tests.support.hosts import expand
from tests.support.kube import CLIQUE, HOSTNAME
from tests.support.program import save

PRODUCT = "nvidia.com/gpu.product"
GB200, H100 = "NVIDIA-GB200", "NVIDIA-H100-80GB-HBM3"
STARTUP_TAINT = "example.com/no-topology"
CPU = expand("cpu-[1-3]")
# By rack or unit, its leaf. Two racks share one.
LEAVES = {"r1": "leaf-a", "r2": "leaf-a", "r3": "leaf-b", "u1": "leaf-c", "u2": "leaf-d"}


@dataclass
class Machine:
    product: str
    rack: str
    # Which of its rack's cliques it is in. `None` if it has no NVLink to another Node.
    part: int | None = None
    is_up: bool = True

    @property
    def domain(self):
        return None if self.part is None else (self.rack, self.part)

    @property
    def leaf(self):
        return LEAVES[self.rack]

    @property
    def clique(self):
        return self.domain and f"{uuid.uuid5(uuid.NAMESPACE_DNS, self.rack)}.{self.part}"


def pool(product):
    """Its machines by name, all of them well."""
    if product == H100:
        return {name: Machine(H100, f"u{1 + number // 8}") for number, name in enumerate(expand("hgx-[01-16]"))}
    return {name: Machine(GB200, f"r{1 + number // 18}", 1) for number, name in enumerate(expand("gb-[01-54]"))}


class Site:
    def __init__(self, cluster, folder):
        self.cluster, self.scan, self.machines = cluster, folder / "fabric.txt", {}
        cluster.create_nodes([node(name, {HOSTNAME: name}) for name in CPU])

    def up(self, product=None):
        return {name: one for name, one in self.machines.items() if one.is_up and product in (None, one.product)}

    def groups(self, level):
        """The Nodes that are up, by their `domain` or their `leaf`."""
        found = {}
        for name, machine in self.up().items():
            if group := getattr(machine, level):
                found.setdefault(group, set()).add(name)
        return found

    def faulty(self):
        """The trays that are up and have no NVLink, and those of a rack that is split."""
        trays, racks = self.up(GB200), [rack for rack, _ in self.groups("domain")]
        return {name for name, one in trays.items() if not one.domain or racks.count(one.rack) > 1}

    def show_fabric(self):
        layout = Layout()
        for name, machine in self.up().items():
            layout.plug([name], machine.leaf)
        layout.join(sorted(set(LEAVES.values())), ["spine-1", "spine-2"])
        save(self.scan, layout.capture())

    def show_cliques(self, names, *, hidden=False):
        self.cluster.each(
            lambda name: self.cluster.patch_node(name, {CLIQUE: None if hidden else self.machines[name].clique}), names
        )

    def add(self, machines):
        """They are cabled, then register with the startup taint, and get a clique label once their driver runs."""
        self.machines |= machines
        self.show_fabric()
        manifests = []
        for name, machine in machines.items():
            labels = {HOSTNAME: name, PRODUCT: machine.product, "nvidia.com/gpu.present": "true"}
            manifests.append(node(name, labels, gpus=4 if machine.product == GB200 else 8))
            manifests[-1]["spec"]["taints"] = [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]
        self.cluster.create_nodes(manifests)
        self.show_cliques([name for name, machine in machines.items() if machine.clique])

    def remove(self, names):
        self.cluster.each(self.cluster.delete_node, names)
        removed = {name: self.machines.pop(name) for name in names}
        self.show_fabric()
        return removed

    def set_power(self, names, is_up):
        """No controller runs here to add the taint by which the scheduler learns of it."""
        taints = [] if is_up else [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]

        def report(name):
            self.cluster.patch_node_status(name, ready=is_up)
            self.cluster.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})

        for name in names:
            self.machines[name].is_up = is_up
        if is_up:
            self.show_fabric()
        self.cluster.each(report, names)
        if not is_up:
            self.show_fabric()
