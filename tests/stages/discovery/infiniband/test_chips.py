"""The options may name a Quantum-X800 switch by any of its chips."""

import pytest

from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.discovery.providers.fabrics.infiniband.chips import with_whole_switches
from stages.discovery.providers.fabrics.infiniband.options import _pins, renamed
from tests.support.fabrics import guid, switch_id
from tests.support.halls import Hall
from tests.support.systems import with_systems


@pytest.mark.parametrize("plane", [1, 3])
def test_a_name_map_and_a_pin_take_any_chips_guid(plane):
    capture = with_systems(Hall.built([[2, 2]], rails=1).xdr_capture())
    scan, chip = with_whole_switches(parse_capture(capture.encode(), "hall.txt")), guid(f"leaf-u1-r0/U{plane}")
    assert renamed(scan, {int(chip, 16): "first"}).switches[switch_id("leaf-u1-r0")].description == "first"
    assert _pins(scan, {"gpu003": f"0x{chip}"}, []) == {"gpu003": switch_id("leaf-u1-r0")}
