"""The system GUID that all chips of a Quantum-X800 switch share."""

import re

from tests.support.fabrics import guid


def with_systems(capture):
    """It is the GUID of the switch's name, and so none of its chips'."""
    return re.sub(
        r'Switch\t65 "S-(\w+)".*;(.+):',
        lambda header: f"sysimgguid=0x{guid(header[2])}\nswitchguid=0x{header[1]}\n{header[0]}",
        capture,
    )
