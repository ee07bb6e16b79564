from aiohttp import web

from tests.support.cloud import FakeCloud


class Fake(FakeCloud):
    """A switch is listed once for each host below it, so its hosts are spread over pages."""

    provider = "akamai"
    has_domains = False

    def params(self):
        return {"apiUrl": f"{self.url}/v4beta/"}

    def credentials(self):
        return {"token": self.secret}

    async def handle(self, request):
        assert request.path == "/v4beta/topology"
        self.authorize(request.headers.get("Authorization"))
        page, size = int(request.query["page"]), int(request.query["page_size"])
        items, following = self.page(request.query["region"], (page - 1) * size, size)
        data = [
            {"name": name, "uplink": up and {"device": up}} | ({} if tier else {"hosts": [{"host_uuid": item.id}]})
            for item in items
            for tier, (name, up) in enumerate(zip(item.path, (*item.path[1:], None), strict=False))
        ]
        return web.json_response({"data": data, "page": page, "pages": page + bool(following), "results": len(data)})
