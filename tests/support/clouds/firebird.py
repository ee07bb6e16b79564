from aiohttp import web

from tests.support.cloud import FakeCloud, Refusal


class Fake(FakeCloud):
    provider = "firebird"
    has_domains = False
    renews_tokens = True

    def params(self):
        return {"apiUrl": self.url}

    def credentials(self):
        return {"clientId": "client-1", "clientSecret": self.secret}

    async def handle(self, request):
        if (request.method, request.path) == ("POST", "/auth/token"):
            if await request.json() != {"grantType": "client_credentials", **self.credentials()}:
                raise Refusal(401)
            return web.json_response({"accessToken": self.issue_token()})
        assert request.path == "/topology/nodes"
        self.authorize(request.headers.get("Authorization"))
        items, following = self.page(None, request.query.get("pageToken"), request.query["pageSize"])
        nodes = [{"nodeId": item.id, "networkPath": item.path} for item in items]
        return web.json_response({"nodes": nodes, "nextPageToken": following})
