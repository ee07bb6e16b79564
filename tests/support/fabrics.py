"""Invented InfiniBand fabrics whose right grouping is known, printed as `ibnetdiscover` prints them."""

import hashlib
import random

from msgspec.structs import replace

from pipeline.model.cabling import Cabling
from stages.normalize.cabling.comparison import compare_devices

FACTORY = "MT4129 ConnectX7   Mellanox Technologies"


def guid(name):
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def switch_id(name):
    return f"S-{guid(name)}"


def tiers_of(paths):
    """For each tier, the sorted groups of hosts."""
    tiers = [{} for _ in range(max(map(len, paths.values()), default=0))]
    for host, path in sorted(paths.items()):
        for tier, group in zip(tiers, path, strict=False):
            tier.setdefault(group, []).append(host)
    return [sorted(tier.values()) for tier in tiers]


def inspected(fabric):
    """The fabric with all of its problems, in a form that can be compared with another."""
    return replace(fabric, problems=[*fabric.problems, *compare_devices(fabric.cabled)], cabled=None)


class Layout:
    """`adapters` maps (host, device) to a switch. `cables` join switches. `tiers` is the right answer."""

    def __init__(self):
        self.adapters, self.cables, self.descriptions, self.tiers = {}, [], {}, []

    @classmethod
    def railed(cls, pods, rails=4, spines=2, cores=2, per_rail=True, planes=False, prefix="gpu"):
        """`pods` holds each pod's unit sizes. With `planes`, no switch serves two rails."""
        layout, units, pod_hosts = cls(), [], []
        for pod, sizes in enumerate(pods):
            pod_hosts.append([])
            for size in sizes:
                first = sum(map(len, units)) + 1
                units.append([f"{prefix}{number:03d}" for number in range(first, first + size)])
                pod_hosts[-1] += units[-1]
                for rail in range(rails):
                    leaf = f"{prefix}-leaf-u{len(units)}-r{rail}"
                    layout.plug(units[-1], leaf, f"mlx5_{rail}")
                    layout.join([leaf], [f"{prefix}-spine-p{pod}-r{rail * per_rail}-{n}" for n in range(spines)])
            for rail in range(rails if per_rail else 1) if len(pods) > 1 else ():
                layout.join(
                    [f"{prefix}-spine-p{pod}-r{rail}-{n}" for n in range(spines)],
                    [f"{prefix}-core-r{rail * planes}-{n}" for n in range(cores)],
                )
        layout.tiers = [units] + [pod_hosts] * (len(units) > 1) + [[layout.hosts]] * (len(pods) > 1)
        return layout

    @property
    def hosts(self):
        return sorted({host for host, _ in self.adapters})

    def plug(self, hosts, switch, device="mlx5_0"):
        self.adapters.update({(host, device): switch for host in hosts})

    def join(self, lower, upper):
        self.cables += [(one, other) for one in lower for other in upper]

    def remove_switch(self, name):
        self.adapters = {adapter: switch for adapter, switch in self.adapters.items() if switch != name}
        self.cables = [cable for cable in self.cables if name not in cable]

    def cabling(self, partial=""):
        """With the switches' names as their IDs."""
        hosts, unnamed, peers = {}, {}, {}
        for adapter, switch in self.adapters.items():
            (unnamed if adapter in self.descriptions else hosts).setdefault(switch, []).append(adapter[0])
        for one, other in self.cables:
            peers.setdefault(one, []).append(other)
        return Cabling(hosts, peers, partial=partial, unnamed=unnamed)

    def _devices(self, seed):
        """Each device as its letter, GUID and description, with the far end of each of its ports."""
        ports = {}

        def connect(one, other):
            near, far = ports.setdefault(one, []), ports.setdefault(other, [])
            near.append((other, len(far) + 1 + (one == other)))
            far.append((one, len(near)))

        def switch(name):
            return "S", guid(name), f"MF0;{name}:MQM9700/U1"

        for adapter, name in self.adapters.items():
            label = " ".join(adapter)
            connect(switch(name), ("H", guid(label), self.descriptions.get(adapter, label)))
        for one, other in self.cables:
            connect(switch(one), switch(other))
        devices = list(ports.items())
        if seed is None:
            return sorted(devices, key=lambda device: device[0][0] != "S")
        random.Random(seed).shuffle(devices)
        return devices

    def capture(self, seed=None):
        """The default format. A seed shuffles the records."""
        lines = ["#", "# Topology file: generated on Tue Mar 10 09:14:27 2026", "#"]
        for (kind, own, description), ports in self._devices(seed):
            lines += ["", "vendid=0x2c9", "devid=0x1021", f"sysimgguid=0x{own}"]
            if kind == "S":
                lines += [f"switchguid=0x{own}({own})", f'Switch\t65 "S-{own}"\t\t# "{description}" base port 0 lid 1']
            else:
                lines += [f"caguid=0x{own}", f'Ca\t1 "H-{own}"\t\t# "{description}"']
            for number, ((far_kind, far, far_description), far_port) in enumerate(ports, 1):
                near, lid = (f"[{number}]", "") if kind == "S" else (f"[{number}]({own}) ", "lid 2 lmc 0 ")
                end = f'"{far_kind}-{far}"[{far_port}]' + (f"({far}) " if far_kind == "H" else "")
                lines.append(f'{near}\t{end}\t\t# {lid}"{far_description}" lid 3 4xNDR')
        return "\n".join(lines) + "\n"

    def port_list(self, seed=None):
        """The format of `-p`."""
        kinds = {"S": "SW", "H": "CA"}
        return "".join(
            f"{kinds[kind]}     1 {number:2} 0x{own} 4x NDR - {kinds[far_kind]}     2 {far_port:2} 0x{far} "
            f"( '{description}' - '{far_description}' )\n"
            for (kind, own, description), ports in self._devices(seed)
            for number, ((far_kind, far, far_description), far_port) in enumerate(ports, 1)
        )
