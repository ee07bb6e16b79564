"""OCI's compute hosts. Every signature is verified. Most hosts lie in a child compartment."""

import base64
import re

from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256

from tests.support.cloud import FakeCloud
from tests.support.keys import private_key, private_pem

TENANCY = "ocid1.tenancy.oc1..aaaa"
USER = "ocid1.user.oc1..bbbb"
FINGERPRINT = ":".join(["ab"] * 16)
# A token with characters that a URL must escape.
_TOKEN_MARK = "a:b/c+d=,"


class Fake(FakeCloud):
    provider = "oci"
    regions = ("us-ashburn-1", "eu-frankfurt-1")

    def __init__(self):
        super().__init__()
        self.hosts_read = []

    def instance_id(self, number):
        return f"ocid1.instance.oc1.iad.{number:05}"

    def domain_of(self, path):
        return "fabric-1" if path[0] == "leaf-1" else None

    def params(self):
        return {"endpoint": self.url}

    def credentials(self):
        key = {"privateKey": private_pem(self.secret), "passphrase": self.secret}
        return {"tenancyId": TENANCY, "userId": USER, "region": "us-phoenix-1", "fingerprint": FINGERPRINT} | key

    def check_signature(self, request):
        parts = dict(re.findall(r'(\w+)="([^"]*)"', request.headers["Authorization"]))
        assert parts["headers"] == "date (request-target) host"
        signed = f"date: {request.headers['Date']}\n(request-target): get {request.raw_path}\nhost: {request.host}"
        self.key_of(parts["keyId"]).verify(base64.b64decode(parts["signature"]), signed.encode(), PKCS1v15(), SHA256())

    def key_of(self, key_id):
        self.authorize(self.secret if key_id == f"{TENANCY}/{USER}/{FINGERPRINT}" else "")
        return private_key().public_key()

    async def handle(self, request):
        self.check_signature(request)
        if found := re.fullmatch("/20160918/computeHosts/host-(.+)", request.path):
            self.hosts_read.append(found[1])
            host = next(_host(item) for item in self.instances if item.name == found[1])
            return web.json_response(host | {"additionalData": {"locationDetails": {"rack": f"r{found[1][-1]}"}}})
        query = request.query
        assert (request.path, query["compartmentId"]) == ("/20160918/computeHosts", TENANCY)
        visible = self.instances if query.get("computeHostInSubtree") == "true" else self.instances[:5]
        # One endpoint stands for both regions, and nothing in a request says which was meant.
        token = query.get("page", _TOKEN_MARK)
        assert token.startswith(_TOKEN_MARK)
        items, token = self.page(None, token.removeprefix(_TOKEN_MARK), query.get("limit", 100), visible)
        idle = {"id": f"idle-{token}", "instanceId": None}
        headers = {"opc-next-page": _TOKEN_MARK + token} if token else {}
        return web.json_response({"items": [*map(_host, items), idle]}, headers=headers)


def _host(instance):
    tiers = dict(zip(("localBlockId", "networkBlockId", "hpcIslandId"), instance.path or [None] * 3, strict=True))
    return {"id": f"host-{instance.name}", "instanceId": instance.id, "gpuMemoryFabricId": instance.domain} | tiers
