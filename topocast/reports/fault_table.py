"""The faults as a table that a technician can work through: a row for each thing to mend, in the order of places."""

from collections.abc import Iterator, Sequence

from pipeline.model.problems import Cable, End, Problem
from pipeline.text import clock_time, one_line
from topocast.reports.outline import host_list, naturally
from topocast.reports.terminal import Line, table

# Where a row's other cells tell the rest. For any other kind, the message says what to do.
_ACTIONS = {
    "slow-link": "Reseat or replace the cable",
    "flapping-link": "Reseat or replace the cable",
    "missing-cable": "Check the cable and both ports",
    "plan-missing": "Check the cable and both ports",
    "missing-uplink": "Check the cable; these are its likely ports",
    "thin-uplink": "Check the cable; these are its likely ports",
    "missing-rail": "Check the adapter and its cable; this is its likely port",
}
# A fault with more cables than this is one of a device, and only the other formats list them.
_MOST_CABLES = 4
_WIDEST_LIST = 40


def fault_table(faults: Sequence[Problem]) -> Iterator[Line]:
    rows = [("PLACE", "AT", "TO", "RATE", "FAULT", "SINCE", "WHAT TO DO")]
    groups = sorted((group for fault in faults for group in _rows(fault)), key=lambda g: [*map(naturally, g[0][:3])])
    rows += (row for group in groups for row in group)
    used = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])]
    cells = [[one_line(row[column]) for column in used] for row in rows]
    return table(cells, ["dim"] + [""] * len(rows), "  ")


def _rows(fault: Problem) -> list[list[tuple[str, str, str, str, str, str, str]]]:
    """The rows of one list stay together, as those of two crossed cables do."""
    since, cables = clock_time(fault.since) if fault.since else "", fault.cables
    if not 0 < len(cables) <= _MOST_CABLES or fault.kind in ("missing-leaf", "missing-switch"):
        place = _cells(cables[0])[0] if cables else ""
        return [[(place, _subject(fault), "", "", fault.kind, since, fault.message)]]
    is_plain = len(cables) == 1 or fault.kind not in ("slow-link", "plan-missing")
    if fault.kind in _ACTIONS and is_plain and all(end.device for cable in cables for end in cable.ends):
        return [[(*_cells(cable), fault.kind, since, _ACTIONS[fault.kind])] for cable in cables]
    action = fault.message.removeprefix(f"{cables[0]}: ")
    return [[(*_cells(cables[0]), fault.kind, since, action), *((*_cells(cable), "", "", "") for cable in cables[1:])]]


def _cells(cable: Cable) -> tuple[str, str, str, str]:
    near, far = cable.ends
    return (
        near.location or far.location,
        str(near),
        _with_location(far) if near.location else str(far),
        cable.rate or "",
    )


def _with_location(end: End) -> str:
    return f"{end} ({end.location})" if end.location else str(end)


def _subject(fault: Problem) -> str:
    if fault.nodes:
        text = host_list(fault.nodes)
    else:
        shared = (
            set.intersection(*({end.device for end in cable.ends} for cable in fault.cables)) if fault.cables else ()
        )
        text = min(filter(None, shared), default=fault.cables[0].ends[0].device if fault.cables else "")
    return text if len(text) <= _WIDEST_LIST else f"{text[: _WIDEST_LIST - 3]}..."
