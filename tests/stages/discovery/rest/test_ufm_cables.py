"""The ports and rates of UFM's links, through the real client against a loopback server."""

import pytest
from aiohttp import web

from stages.normalize.cabling.comparison import compare_devices
from tests.support.fabric_apis import Ufm
from tests.support.fabrics import guid
from tests.support.halls import Hall
from tests.support.rest import discovered, short_pauses  # noqa: F401


class CabledUfm(Ufm):
    has_ports = True

    def __init__(self):
        super().__init__()
        self.hall = Hall.built([[4, 4]], rails=2)

    async def handle(self, request):
        if not request.path.endswith("/ports"):
            return await super().handle(request)
        ends = [
            (guid(name), port, w.rate)
            for w in self.hall.wires
            for name, port in ((w.lower, w.lower_port), (w.upper, w.upper_port))
        ]
        ports = [
            {"name": f"{own}_{port}", "active_width": rate[:2], "active_speed": rate[2:]} for own, port, rate in ends
        ]
        return web.json_response(ports) if self.has_ports else web.Response(status=403)

    def systems(self):
        return [
            {"guid": guid(name), "system_name": name, "type": "switch"} for name in {w.upper for w in self.hall.wires}
        ]

    def links(self):
        return [
            {"source_guid": guid(wire.lower), "source_port": str(wire.lower_port), "width": f"IB_{wire.rate[:2]}"}
            | {"destination_guid": guid(wire.upper), "destination_port": str(wire.upper_port)}
            | {"source_port_node_description": wire.lower}
            for wire in self.hall.wires
        ] + self.garbled


@pytest.mark.parametrize(("has_ports", "rates"), [(True, ["1xNDR", "4xEDR"]), (False, ["1x"])])
async def test_slow_links_are_found_by_speed_or_else_by_width(has_ports, rates):
    async with CabledUfm().running() as fake:
        fake.has_ports, fake.garbled = has_ports, []
        fake.hall.wire("gpu003 mlx5_1").rate, fake.hall.wire("leaf-u2-r0").rate = "1xNDR", "4xEDR"
        result = await discovered("ufm", fake.params(), fake.credentials(), [f"gpu00{n}" for n in range(1, 9)])
    cables = [cable for problem in compare_devices(*result.topology.cabled) for cable in problem.cables]
    assert ([cable.rate for cable in cables], str(cables[0])) == (rates, "gpu003 mlx5_1 to leaf-u1-r1 port 3")


async def test_a_link_that_cannot_be_read_is_a_note_and_makes_the_scan_partial():
    async with CabledUfm().running() as fake:
        fake.garbled = [{"source_guid": None}]
        result = await discovered("ufm", fake.params(), fake.credentials(), ["gpu001"])
    assert (result.fabric.state, [one.kind for one in result.topology.problems]) == ("partial", ["bad-record"])
    assert "gpu001" in result.topology.nodes


async def test_an_xdr_port_is_described_as_host_and_interface():
    async with CabledUfm().running() as fake:
        fake.garbled, fake.has_ports = [], True
        systems, links = fake.systems(), fake.links()
        systems.append({"guid": guid("gpu001"), "system_name": "gpu001", "type": "host"})
        links[0]["source_port_node_description"] = "gpu001:mlx5_0"
        fake.systems, fake.links = lambda: systems, lambda: links
        result = await discovered("ufm", fake.params(), fake.credentials(), ["gpu001"])
    [fabric] = result.topology.cabled
    assert (fabric.cabling.partial, "mlx5_0" in {one.adapter for one in fabric.node_cables["gpu001"]}) == ("", True)
