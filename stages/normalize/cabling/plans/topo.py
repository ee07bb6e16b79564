"""The `.topo` file of ibdiagnet: a section for each system, and in it a line for each cable."""

import re

from pipeline.errors import InputError
from stages.normalize.cabling.plans.model import PlannedCable

_ARROW = r"-(?:[\w.]++-)*+>"
_CABLE = re.compile(rf"(\S+?)\s*+{_ARROW}\s*+(\S++)\s++(\S++)\s++(\S++)").fullmatch
_SYSTEM = re.compile(r"(\w\S*+)\s++(\S++)(?:\s++CFG\s*+:.*)?").fullmatch
_HAS_ARROW = re.compile(_ARROW).search
is_topo = re.compile(rf"^\s*+(?:\w++/)*+P\d++\s*+{_ARROW}", re.MULTILINE).search
# They are part of a switch, and no cable leads to them.
_IS_BUILT_IN = re.compile("aggregation|sharp", re.IGNORECASE).search


def read_topo(text: str, name: str) -> list[PlannedCable]:
    cables: list[PlannedCable] = []
    kind = system = ""
    for number, whole in enumerate(text.splitlines(), 1):
        line = whole.partition("#")[0].strip().replace("\u2013", "-")
        if system and (cable := _CABLE(line)):
            if not _IS_BUILT_IN(f"{kind} {system} {cable[2]} {cable[3]}"):
                cables.append(PlannedCable(system, cable[1], cable[3], cable[4]))
        elif _HAS_ARROW(line) or (line and cables and not _SYSTEM(line)):
            raise InputError(
                f"{name}, line {number}: this is cut off or garbled; write a system as TYPE NAME, "
                "and each of its cables below that as PORT -> TYPE NAME PORT"
            )
        elif header := _SYSTEM(line):
            kind, system = header[1], header[2]
    return cables
