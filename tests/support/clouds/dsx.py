from itertools import pairwise

from aiohttp import web

from tests.support.cloud import FakeCloud, Refusal
from tests.support.rest import basic_header


class Fake(FakeCloud):
    """With an OAuth client, whose token endpoint is found through the issuer."""

    provider = "dsx"
    renews_tokens = True

    def params(self):
        return {"base_url": self.url, "vpc_id": "vpc-1"}

    def credentials(self):
        return {"client_id": "id-1", "client_secret": self.secret, "issuer_url": f"{self.url}/idp", "scopes": "a b"}

    async def handle(self, request):
        if request.path == "/idp/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": f"{self.url}/idp/token"})
        if request.path == "/idp/token":
            assert dict(await request.post()) == {"grant_type": "client_credentials", "scope": "a b"}
            if request.headers["Authorization"] != basic_header("id-1", self.secret):
                raise Refusal(401)
            return web.json_response({"access_token": self.issue_token(), "expires_in": 3600})
        assert request.path == "/v1/topology/vpcs/vpc-1/nodes"
        self.authorize(request.headers.get("Authorization"))
        items, following = self.page(None, request.query.get("page_token"), request.query["page_size"])
        placed = [item for item in items if item.path]
        switches = [{up: {"switches": [name]}} for item in placed for name, up in pairwise(item.path)]
        switches += [
            {item.path[0]: {"nodes": [{"node_id": item.id, "accelerated_network_id": item.domain}]}} for item in placed
        ]
        return web.json_response({"switches": switches, "next_page_token": following})
