"""The large inputs that speed is measured on, and the plain-Python yardstick for each.

workloads.py capture HOSTS > fabric.txt     ibnetdiscover output; hosts are gpu00000, gpu00001, ...
workloads.py model NODES > model.yaml       a model with racks of 18 nodes, one NVLink domain each
workloads.py yardstick FILE                 the fixed work that times are divided by
"""

import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

RAILS, UNIT_HOSTS, POD_UNITS, POD_SPINES, CORES = 8, 32, 8, 8, 64
RACK_NODES, SPINE_RACKS, CORE_SPINES = 18, 16, 16


@dataclass(eq=False)
class Device:
    guid: int
    description: str
    is_switch: bool
    lid: int
    ports: list[tuple["Device", int]] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f'"{"S" if self.is_switch else "H"}-{self.guid:016x}"'

    def record(self) -> str:
        guid = f"0x{self.guid:x}"
        lines = ["vendid=0x2c9", f"devid={'0xd2f2' if self.is_switch else '0x1021'}", f"sysimgguid={guid}"]
        if self.is_switch:
            lines.append(f"switchguid={guid}({self.guid:x})")
            lines.append(f'Switch\t65 {self.key}\t\t# "{self.description}" enhanced port 0 lid {self.lid} lmc 0')
        else:
            lines += [f"caguid={guid}", f'Ca\t1 {self.key}\t\t# "{self.description}"']
        for number, (peer, peer_port) in enumerate(self.ports, 1):
            near = f"[{number}]" if self.is_switch else f"[{number}]({self.guid:x}) "
            far = f"{peer.key}[{peer_port}]" + ("" if peer.is_switch else f"({peer.guid:x}) ")
            own = "" if self.is_switch else f"lid {self.lid} lmc 0 "
            lines.append(f'{near}\t{far}\t\t# {own}"{peer.description}" lid {peer.lid} 4xNDR')
        return "\n".join(lines) + "\n\n"


def _devices(hosts: int) -> list[Device]:
    """A three-tier rail-optimised fabric: units of 32 hosts, pods of 8 units, one layer of cores."""
    rng = random.Random(hosts)
    devices: list[Device] = []

    def add(description: str, *, is_switch: bool) -> Device:
        guid = 0xA088C20300000000 | rng.getrandbits(12) << 20 | len(devices)
        devices.append(Device(guid, description, is_switch, len(devices) % 49151 + 1))
        return devices[-1]

    def switch(name: str) -> Device:
        return add(f"MF0;{name}:MQM9700/U1", is_switch=True)

    def cable(a: Device, b: Device) -> None:
        a.ports.append((b, len(b.ports) + 1))
        b.ports.append((a, len(a.ports)))

    cores = [switch(f"core-{n}") for n in range(CORES)]
    for pod, pod_start in enumerate(range(0, hosts, UNIT_HOSTS * POD_UNITS)):
        pod_end = min(hosts, pod_start + UNIT_HOSTS * POD_UNITS)
        for rail in range(RAILS):
            spines = [switch(f"spine-p{pod}-r{rail}-{n}") for n in range(POD_SPINES)]
            for n, spine in enumerate(spines):
                cable(spine, cores[rail * POD_SPINES + n])
            for start in range(pod_start, pod_end, UNIT_HOSTS):
                leaf = switch(f"leaf-u{start // UNIT_HOSTS}-r{rail}")
                for host in range(start, min(pod_end, start + UNIT_HOSTS)):
                    cable(leaf, add(f"gpu{host:05d} mlx5_{rail}", is_switch=False))
                for spine in spines * 4:
                    cable(leaf, spine)
    rng.shuffle(devices)
    return devices


def plan(hosts: int) -> Iterator[str]:
    """Every cable of that capture, as an NDT file."""

    def end(device: Device, port: int) -> str:
        if device.is_switch:
            return f"{device.description[4:].partition(':')[0].upper()},Port {port}"
        return f"{device.description.partition(' ')[0]},{device.description}"

    yield "#StartDevice,StartPort,EndDevice,EndPort\n"
    for device in _devices(hosts):
        for number, (peer, peer_port) in enumerate(device.ports, 1):
            if device.guid < peer.guid:
                yield f"{end(device, number)},{end(peer, peer_port)}\n"


def capture(hosts: int) -> Iterator[str]:
    devices = _devices(hosts)
    yield "#\n# Topology file: generated on Tue Mar 10 09:14:27 2026\n#\n\n"
    yield from (device.record() for device in sorted(devices, key=lambda device: not device.is_switch))


def model(nodes: int) -> Iterator[str]:
    racks = -(-nodes // RACK_NODES)
    spines = -(-racks // SPINE_RACKS)
    cores = -(-spines // CORE_SPINES)
    yield "switches:\n"
    for parent, count, child, total, width in (
        ("root", 1, "core", cores, cores),
        ("core", cores, "spine", spines, CORE_SPINES),
        ("spine", spines, "leaf", racks, SPINE_RACKS),
    ):
        for n in range(count):
            children = ", ".join(f"{child}{c:04d}" for c in range(n * width, min(total, (n + 1) * width)))
            yield f"  {parent}{n:04d}:\n    switches: [{children}]\n"
    yield "blocks:\n"
    for rack in range(racks):
        first, last = rack * RACK_NODES, min(nodes, (rack + 1) * RACK_NODES) - 1
        yield f'- switch: leaf{rack:04d}\n  nodes: ["gpu[{first:06d}-{last:06d}]"]\n'
        yield f"  annotations:\n    accelerator.topology.test/domain: nvl{rack:04d}\n"


def yardstick(path: str) -> None:
    """Count the file's words, again and again until 2,000,000 lines are read. It needs only the standard library."""
    counts: dict[bytes, int] = {}
    remaining = 2_000_000
    while remaining > 0:
        with open(path, "rb") as lines:  # noqa: PTH123 - Importing pathlib would lengthen the yardstick.
            for line in lines:
                for word in line.split():
                    counts[word] = counts.get(word, 0) + 1
                remaining -= 1
                if not remaining:
                    break


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["capture", size]:
            sys.stdout.writelines(capture(int(size)))
        case ["model", size]:
            sys.stdout.writelines(model(int(size)))
        case ["yardstick", path]:
            yardstick(path)
        case _:
            sys.exit(__doc__)
