"""Reads cabling plans in any of their forms: a table, PTM's graph, ibdiagnet's file, or a good capture."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pipeline.clients.files import read_bytes
from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.model.cabling import Trunk
from stages.normalize.cabling.plans.dot import is_graph, read_dot
from stages.normalize.cabling.plans.model import Plan, PlannedCable
from stages.normalize.cabling.plans.tables import HEADINGS, delimiter_of, read_csv, read_workbook
from stages.normalize.cabling.plans.topo import is_topo, read_topo
from stages.normalize.cabling.plans.workbooks import is_workbook

MAX_PLAN_BYTES = 256 << 20

_HEAD_BYTES = 1 << 16
_GUID = re.compile(r"[0-9a-fA-F]{16}").search


def read_plans(files: Iterable[tuple[str, bytes]], names: Mapping[int, str]) -> Plan:
    """One plan of several files, each with its name. `names` is the name map for those that are captures."""
    plan = Plan([], {})
    for name, data in files:
        part = _read(data, name, names)
        if not part.cables:
            raise InputError(f"{name} lists no cable with its ports, so it cannot serve as a plan")
        plan.cables.extend(part.cables)
        plan.switch_names.update(part.switch_names)
    return plan


def _read(data: bytes, name: str, names: Mapping[int, str]) -> Plan:
    if is_workbook(data):
        return Plan(read_workbook(data, name))
    if is_graph(head := decode_text(data[:_HEAD_BYTES], name)):
        return Plan(read_dot(decode_text(data, name), name))
    if is_topo(head):
        return Plan(read_topo(decode_text(data, name), name))
    if delimiter := delimiter_of(head):
        return Plan(read_csv(decode_text(data, name), name, delimiter))
    if not head.strip():
        raise InputError(f"{name} is empty")
    try:
        return _from_capture(data, name, names)
    except InputError as error:
        if _GUID(head):
            raise
        raise InputError(
            f"{name} is not a cabling plan: it is not a Graphviz graph, .topo file or capture, "
            f"and no row has the headings {HEADINGS}"
        ) from error


def _from_capture(data: bytes, name: str, names: Mapping[int, str]) -> Plan:
    from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of
    from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
    from stages.discovery.providers.fabrics.infiniband.chips import with_whole_switches
    from stages.discovery.providers.fabrics.infiniband.options import renamed

    scan = with_whole_switches(parse_capture(data, name))
    cabling = cabling_of(renamed(scan, names) if names else scan)
    numbers = [*map(str, range(1000))]
    cables = []
    for cable in cabling.cables:
        if not isinstance(cable.port, int):
            continue
        if not isinstance(cable, Trunk):
            adapter = f"{cable.adapter}/{cable.host_port}" if cable.host_port != 1 else cable.adapter
            host = cable.host or f"0x{cable.guid:0>16}"
            cables.append(PlannedCable(host, adapter if cable.host else "1", cable.switch, numbers[cable.port]))
        elif cable.switch < cable.peer:
            cables.append(PlannedCable(cable.switch, numbers[cable.port], cable.peer, str(cable.peer_port)))
    return Plan(cables, {switch: text for switch, text in cabling.descriptions.items() if text})


def name_map_of(paths: Iterable[Path], read: Callable[[Path, int], bytes] = read_bytes) -> dict[int, str]:
    from stages.discovery.providers.fabrics.infiniband.name_map import MAX_NAME_MAP_BYTES, parse_name_map

    maps = (parse_name_map(read(path, MAX_NAME_MAP_BYTES), str(path)) for path in paths)
    return {guid: name for names in maps for guid, name in names.items()}
