"""`sharp_cmd topology`: the syntax of topology.conf, with adapters' GUIDs for nodes. It has no ports and no rates."""

import re

from pipeline.errors import InputError
from pipeline.formats.slurm_topology import read_sections
from pipeline.model.hostlist import MAX_HOSTS, expand
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch, port_key

_GUID = re.compile(r"0[xX][0-9a-fA-F]{1,16}").fullmatch
_AGAIN = "run sharp_cmd topology again and copy all of its file"


def read(text: str, name: str) -> Scan:
    try:
        switches = _switches(text)
    except InputError as error:
        raise InputError(f"{name}: {error}; {_AGAIN}") from error
    doubt = _doubt(switches, text)
    return Scan(switches, doubt and f"{name}: {doubt}, so the file may be cut off; {_AGAIN}")


def _doubt(switches: dict[str, Switch], text: str) -> str:
    below = set[str]().union(*(switch.peers for switch in switches.values()))
    if len(switches) > 1 and (lone := [name for name, one in switches.items() if not one.peers and name not in below]):
        return f"no switch is above leaf {quoted(lone[0])}"
    # sharp_cmd ends every line. A GUID has no fixed length, so a part of one looks whole.
    if len(switches) == 1 and not text.rstrip(" \t").endswith("\n"):
        return "its only line does not end"
    return ""


def _switches(text: str) -> dict[str, Switch]:
    scan, room = Scan(), MAX_HOSTS
    for unit in read_sections(text, is_yaml=False)[0].switches:
        guids = unit.nodes.split(",") if unit.nodes else []
        if (bad := next((guid for guid in guids if not _GUID(guid)), None)) is not None:
            raise InputError(f"switch {quoted(unit.name)} lists {quoted(bad)}, which is not a GUID")
        if not guids and not unit.children:
            raise InputError(f"switch {quoted(unit.name)} has neither Nodes nor Switches")
        peers = tuple(expand(unit.children or "", room))
        room -= len(peers)
        scan.add(unit.name, Switch(unit.name, {port_key(f"{int(guid, 16):016x}", "1"): "" for guid in guids}, peers))
    if not scan.size():
        raise InputError("no switch has an adapter")
    if absent := sorted(set[str]().union(*(switch.peers for switch in scan.switches.values())) - scan.switches.keys()):
        raise InputError(f"the file is cut off: switch {quoted(absent[0])} has no line of its own")
    return scan.switches
