from aiohttp import web

from tests.support.cloud import FakeCloud, Refusal


class Fake(FakeCloud):
    """The default reply, behind a token endpoint that wants the client in the form."""

    provider = "http"
    renews_tokens = True

    def params(self):
        return {
            "request": {"url": f"{self.url}/topology"},
            "auth": {"type": "oauth2", "oauth2": {"tokenUrl": f"{self.url}/token"}},
            "pagination": {"mode": "cursor", "sizeParam": "limit"},
        }

    def credentials(self):
        return {"clientId": "client-1", "clientSecret": self.secret}

    async def handle(self, request):
        if request.path == "/token":
            form = await request.post()
            if "client_id" not in form:
                return web.json_response({"error": "invalid_client"}, status=400)
            if (form["client_id"], form["client_secret"]) != ("client-1", self.secret):
                raise Refusal(401)
            return web.json_response({"access_token": self.issue_token()})
        self.authorize(request.headers.get("Authorization"))
        items, following = self.page(None, request.query.get("cursor"), request.query["limit"])
        listed = [
            {
                "instance_id": item.id,
                "region": item.region,
                "network_path": item.path,
                "accelerator_domain": item.domain,
            }
            for item in items
        ]
        return web.json_response({"items": listed, "next_cursor": following})
