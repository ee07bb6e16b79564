"""Loopback stand-ins for the APIs of fabric managers, each describing the same invented fabric."""

from aiohttp import web

from tests.support.cloud import FakeCloud, Refusal
from tests.support.fabrics import Layout, guid
from tests.support.rest import basic_header


class FakeFabric(FakeCloud):
    """Two pods of two units. One host has lost an adapter, and one leaf an uplink."""

    has_domains = False
    paged = True

    def __init__(self):
        super().__init__()
        self.layout = Layout.railed([[4, 4], [4, 4]], rails=4)
        del self.layout.adapters["gpu002", "mlx5_1"], self.layout.cables[0]
        self.domains = {host: f"rack-{index // 8}" for index, host in enumerate(self.layout.hosts)}

    @property
    def switches(self):
        return sorted({*self.layout.adapters.values(), *(end for cable in self.layout.cables for end in cable)})

    @property
    def cables(self):
        return [*((host, leaf) for (host, _), leaf in self.layout.adapters.items()), *self.layout.cables]

    @staticmethod
    def role_of(name):
        return next((role for role in ("leaf", "spine", "core") if role in name), "server")

    def params(self):
        return {"apiUrl": self.url}

    def whole(self, items):
        return self.page(None, "", 1 << 20, among=items)[0]


class Netq(FakeFabric):
    provider = "netq"
    has_domains = renews_tokens = True
    paged = False
    nmx_status = 200

    def credentials(self):
        return {"username": "admin", "password": self.secret}

    async def handle(self, request):
        presented = request.headers.get("Authorization")
        if request.path == "/api/netq/auth/v1/login":
            if await request.json() != self.credentials():
                return web.Response()
            premises = [{"opid": opid, "config_key_viewed": opid != 9} for opid in (0, 7, 9)]
            return web.json_response({"access_token": self.issue_token(), "premises": premises})
        if request.path.startswith("/api/netq/auth/v1/select/opid/"):
            self.authorize(presented)
            self.tokens.append(f"{self.issue_token()}@{request.path[-1]}")
            return web.json_response({"access_token": self.tokens[-1]})
        if request.path == "/nmx/v1/compute-nodes":
            if presented != basic_header("admin", self.secret):
                raise Refusal(401)
            return web.json_response(self.compute_nodes(), status=self.nmx_status)
        assert request.path_qs == "/api/netq/telemetry/v1/object/topologygraph/fetch-topology?timestamp=0"
        assert await request.json() == {"filters": [], "subgroupNestingDepth": 2}
        self.authorize(presented)
        return web.json_response([self.graph(presented[-1])])

    def compute_nodes(self):
        listed = {} if self.fault == "no instances" else self.domains | {"stranger": "rack-9"}
        return [
            {"Name": "tray", "Hostname": f"{host}.example.com", "DomainUUID": rack} for host, rack in listed.items()
        ]

    def graph(self, opid):
        """Premises 0 has another fabric, and both number their devices from 0."""
        cables = self.whole({"0": [("other", "other-leaf")], "7": self.cables}[opid])
        ids = {name: f"n{index}" for index, name in enumerate(sorted({end for cable in cables for end in cable}))}
        tiers = {"server": -1, "leaf": 1, "spine": 2, "core": 3}
        nodes = [{"id": key, "name": name, "tier": tiers[self.role_of(name)]} for name, key in ids.items()]
        links = [{"id": "-*-".join(sorted(ids[end] for end in cable))} for cable in cables]
        return {"nodes": [{"compounded_nodes": nodes}], "links": links}


class Ufm(FakeFabric):
    provider = "ufm"
    paged = False
    described = True
    unlisted = ()

    def credentials(self):
        return {"username": "admin", "password": self.secret}

    async def handle(self, request):
        root, _, resource = request.path.partition("/resources/")
        wanted = {"/ufmRest": basic_header("admin", self.secret), "/ufmRestV3": f"Basic {self.secret}"}[root]
        self.authorize(self.secret if request.headers["Authorization"] == wanted else "")
        return web.json_response(self.whole({"systems": self.systems, "links": self.links}[resource]()))

    def systems(self):
        kinds = dict.fromkeys(self.layout.hosts, "host") | dict.fromkeys(self.switches, "switch")
        listed = (name for name in kinds if name not in self.unlisted)
        return [{"guid": guid(name), "system_name": name, "type": kinds[name]} for name in listed]

    def links(self):
        def end(side, name):
            description = f"{name} mlx5_0" if name in self.layout.hosts else f"{name}:1"
            fields = {"guid": guid(name), "port": "1", "port_dname": "HCA-1/1"}
            fields |= {"port_node_description": description} if self.described else {}
            return {f"{side}_{key}": value for key, value in fields.items()}

        ends = (sorted(cable, key=guid) for cable in self.cables)
        return [end("source", one) | end("destination", other) for one, other in ends]


class Nautobot(FakeFabric):
    """The cores are in another location, and no page is longer than 7."""

    provider = "nautobot"
    deleted = ()

    def params(self):
        roles = {"deviceRole": ["server"], "switchRoles": ["leaf", "spine", "core"]}
        return {"endpoint": self.url, "location": ["hall-1"], **roles}

    def credentials(self):
        return {"token": self.secret}

    async def handle(self, request):
        assert request.path == "/api/graphql/"
        self.authorize(request.headers["Authorization"].removeprefix("Token "))
        wanted = (await request.json())["variables"]
        if "id" in wanted:
            names = [name for name in self.switches if guid(name) in wanted["id"]]
        else:
            assert (wanted["role"], wanted["location"]) == (["leaf", "spine", "core"], ["hall-1"])
            names = [name for name in self.switches if "core" not in name]
        names, _ = self.page(None, wanted["offset"], min(wanted["limit"], 7), among=names)
        return web.json_response({"data": {"devices": [self.device(name) | self.ports(name) for name in names]}})

    def device(self, name):
        status, role = {"name": "Deleted" if name in self.deleted else "Active"}, {"name": self.role_of(name)}
        return {"id": guid(name), "name": name, "serial": f"SN-{name}", "status": status, "role": role}

    def ports(self, name):
        peers = [self.device(far) for cable in self.cables for near, far in (cable, cable[::-1]) if near == name]
        # The last one leads to a patch panel.
        ends = [*({"device": peer} for peer in peers), None]
        return {"interfaces": [{"cable_peer_interface": end} for end in ends]}


class Minerva(FakeFabric):
    provider = "minerva"
    has_domains = True
    nmx_status = 200

    def credentials(self):
        return {"apiKey": self.secret}

    async def handle(self, request):
        assert request.path == "/v2/export-topology"
        self.authorize(request.headers["X-Api-Key"])
        body = await request.json()
        assert body["deviceLimit"] <= 500
        if body["layers"] == ["nvlink"]:
            records = [{"type": "device", "name": host, "rack": rack} for host, rack in self.domains.items()]
            return web.json_response({"nvlink": {"records": records}, "complete": True}, status=self.nmx_status)
        cursor = body.get("cursor", {"after": "", "scope": 2**63 + 1})
        assert cursor["scope"] == 2**63 + 1
        records, following = self.page(None, cursor["after"], min(body["deviceLimit"], 50), among=self.records())
        paging = {"nextCursor": cursor | {"after": following} if following else None, "complete": not following}
        return web.json_response({"eastWest": {"records": records}} | paging)

    def records(self):
        """Cables come before the devices that they join, and once from each end."""
        ends = [[{"device": name} for name in pair] for cable in self.cables for pair in (cable, cable[::-1])]
        roles = {name: self.role_of(name).replace("core", "super_spine") for name in self.layout.hosts + self.switches}
        return [{"type": "neighbor", "neighborType": "layer2", "from": one, "to": other} for one, other in ends] + [
            {"type": "device", "name": name, "role": role} for name, role in roles.items()
        ]
