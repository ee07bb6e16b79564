from aiohttp import web

from tests.support.cloud import FakeCloud


class Fake(FakeCloud):
    provider = "nscale"
    id_field = "server_id"

    def params(self):
        return {"radarApiUrl": self.url}

    def credentials(self):
        return {"org": "org-1", "token": self.secret}

    async def handle(self, request):
        assert (request.method, request.path, request.headers["X-Organization"]) == ("GET", "/v2/topology", "org-1")
        self.authorize(request.headers.get("Authorization"))
        items, _ = self.page(request.headers["X-Region"], request.query["offset"], request.query["limit"])
        results = [
            {self.id_field: item.id, "network_node_path": item.path[::-1], "block_id": item.domain} for item in items
        ]
        return web.json_response({"results": results})
