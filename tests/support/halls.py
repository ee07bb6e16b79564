"""Invented machine halls whose every port and rate is known, and faults to put into them."""

import csv
import io
from collections import Counter
from dataclasses import dataclass

from tests.support.fabrics import guid


@dataclass(eq=False)
class Wire:
    """`lower` is a switch, or a host and its adapter, such as `gpu01 mlx5_0`."""

    lower: str
    lower_port: int
    upper: str
    upper_port: int
    rate: str

    @property
    def host(self):
        return self.lower.partition(" ")[0] if " " in self.lower else None

    def ends(self):
        """As `ends_of` gives them."""
        return {(self.lower, None if self.host else self.lower_port), (self.upper, self.upper_port)}


def ends_of(problem):
    ends = (end for cable in problem.cables for end in cable.ends)
    return {(f"{end.device} {end.adapter}", None) if end.adapter else (end.device, end.port) for end in ends}


class Hall:
    """A switch's ports are filled in order. A switch called `core/L01/U1` is a chip of a director."""

    def __init__(self):
        self.wires, self.descriptions, self._used = [], {}, Counter()
        # The model of a switch that is no MQM9700, and the device ID of an adapter, where the capture is to show it.
        self.models = {}

    @classmethod
    def built(cls, pods, rails=4, spines=4, width=2, cores=2, per_rail=True, director=0, older=()):
        """`pods` holds each pod's unit sizes, and `width` is the cables from a leaf to each spine.

        With `director`, the leaves fill that many ports on each line board of one. The units in `older` are HDR.
        """
        hall, leaves, units, hosts = cls(), [], 0, 0
        for pod, sizes in enumerate(pods):
            for size in sizes:
                units, rate = units + 1, "4xHDR" if units + 1 in older else "4xNDR"
                for rail in range(rails):
                    leaf = f"leaf-u{units}-r{rail}"
                    for number in range(hosts + 1, hosts + size + 1):
                        hall.connect(f"gpu{number:03d} mlx5_{rail}", leaf, rate)
                    hall._used[leaf], hall.models[leaf] = 32, "MQM8700" if rate == "4xHDR" else "MQM9700"
                    leaves.append((leaf, rate))
                    for spine in range(0 if director else spines * width):
                        hall.connect(leaf, f"spine-p{pod}-r{rail * per_rail}-{spine // width}", rate)
                hosts += size
        if director:
            hall._add_director([leaf for leaf in leaves for _ in range(spines * width)], director)
        elif len(pods) > 1:
            for spine in [name for name in hall._used if name.startswith("spine")]:
                hall._used[spine] = 200
                for core in range(cores):
                    hall.connect(spine, f"core-{spine.rpartition('-')[2]}-{core}")
        return hall

    def _add_director(self, uplinks, ports):
        """It has one more line board than is in use."""
        for index, (leaf, rate) in enumerate(uplinks):
            self.connect(leaf, f"core/L{index // ports + 1:02d}/U1", rate)
        for board in range(1, -(-len(uplinks) // ports) + 2):
            self._used[f"core/L{board:02d}/U1"] = ports
            for spine in range(1, 5):
                self.connect(f"core/L{board:02d}/U1", f"core/S{spine:02d}/U1")

    def connect(self, lower, upper, rate="4xNDR"):
        self._used.update([lower, upper])
        self.wires.append(Wire(lower, self._used[lower], upper, self._used[upper], rate))
        return self.wires[-1]

    def wire(self, lower, upper=""):
        return next(wire for wire in self.wires if wire.lower == lower and wire.upper.startswith(upper))

    def remove(self, *devices):
        """Switches, adapters or whole hosts."""
        self.wires = [wire for wire in self.wires if {wire.lower, wire.upper, wire.host}.isdisjoint(devices)]

    def cross(self, one, other):
        one.upper, one.upper_port, other.upper, other.upper_port = (
            other.upper,
            other.upper_port,
            one.upper,
            one.upper_port,
        )

    def move(self, wire, switch):
        self._used[switch] += 1
        wire.upper, wire.upper_port = switch, self._used[switch]

    def add_service_hosts(self):
        """A subnet manager on two leaves, a login host with one slower link, and a thin management leaf."""
        leaves = sorted({wire.upper for wire in self.wires if wire.host})
        self.connect("ufm1 HCA-1", leaves[0], "4xHDR")
        self.connect("ufm1 HCA-2", leaves[-1], "4xHDR")
        self.connect("portal mlx5_0", leaves[0], "2xHDR")
        for name in ("ctl1", "ctl2", "vault1"):
            self.connect(f"{name} mlx5_0", "mgmt", "4xHDR")
        self.connect("mgmt", self.wire(leaves[0]).upper, "4xHDR")

    def _description(self, name):
        if " " in name:
            return self.descriptions.get(name, name)
        chassis, _, chip = name.partition("/")
        return f"MF0;{chassis}:MCS8500/{chip}" if chip else f"MF0;{name}:{self.models.get(name, 'MQM9700')}/U1"

    def capture(self):
        """As `ibnetdiscover` prints it."""
        ports = {}
        for wire in self.wires:
            ports.setdefault(wire.upper, []).append((wire.upper_port, wire.lower, wire.lower_port, wire.rate))
            ports.setdefault(wire.lower, []).append((wire.lower_port, wire.upper, wire.upper_port, wire.rate))
        keys = {name: f'"{"H" if " " in name else "S"}-{guid(name)}"' for name in ports}
        lines = ["# Topology file: generated on Tue Mar 10 09:14:27 2026"]
        for name in sorted(ports, key=lambda name: " " in name):
            device = (
                [f"devid={self.models[name]}", f"caguid=0x{guid(name)}"] if " " in name and name in self.models else []
            )
            lines += [
                "",
                *device,
                f'{"Ca" if " " in name else "Switch"}\t65 {keys[name]}\t\t# "{self._description(name)}"',
            ]
            lines += [
                f'[{port}]\t{keys[far]}[{far_port}]\t\t# "{self._description(far)}" lid 3 {rate}'
                for port, far, far_port, rate in sorted(ports[name])
            ]
        return "\n".join(lines) + "\n"

    def xdr_capture(self, lost=(), planes=(1, 2, 3, 4)):
        """As Quantum-X800. `lost` holds each wire or switch that lacks a plane, with that plane."""
        hall = Hall()
        for wire in self.wires:
            for plane in planes:
                if {(one, plane) for one in (wire, wire.lower, wire.upper)}.isdisjoint(lost):
                    lower = (wire.lower, plane) if wire.host else (f"{wire.lower}/U{plane}", wire.lower_port)
                    hall.wires.append(
                        Wire(
                            *lower,
                            f"{wire.upper}/U{plane}",
                            wire.upper_port,
                            "1x" + wire.rate[2:].replace("NDR", "XDR"),
                        )
                    )
        return hall.capture().replace("MCS8500", "Q3400_RA")

    def counters(self, errors=(), failures=0):
        """As `ibqueryerrors` prints them. `errors` has a device, a port and counts such as `PortRcvErrors == 7`."""
        lines = []
        for name, port, *counts in errors:
            own = "" if " " in name else f"0x{guid(name)} "
            lines.append(f'Errors for {own}"{self._description(name)}"')
            lines.append(f"   GUID 0x{guid(name)} port {port}: {' '.join(f'[{count}]' for count in counts)}")
        lines += ["", "## Summary: 99 nodes checked, 0 bad nodes found", "##          999 ports checked"]
        return "\n".join([*lines, *[f"##          {failures} PMA query failures"] * bool(failures), ""])

    def rows(self):
        """Each cable as a plan writes it, without those inside a director."""

        def end(name, port):
            if " " in name:
                return name.partition(" ")[0], name
            chassis, _, chip = name.upper().partition("/")
            return chassis, f"Blade {chip[1:3]}_Port 1/{port}" if chip else f"Port {port}"

        outside = (wire for wire in self.wires if "/" not in wire.lower)
        return [[*end(wire.lower, wire.lower_port), *end(wire.upper, wire.upper_port)] for wire in outside]

    def ndt(self):
        text = io.StringIO()
        csv.writer(text).writerows([["#StartDevice", "StartPort", "EndDevice", "EndPort"], *self.rows()])
        return text.getvalue()
