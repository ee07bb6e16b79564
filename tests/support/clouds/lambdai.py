from aiohttp import web

from tests.support.cloud import FakeCloud, Refusal


class Fake(FakeCloud):
    """With workload identity, whose service account token is `secret`."""

    provider = "lambdai"
    renews_tokens = True
    expiry = (("expires_in", 3600),)

    def params(self):
        return {"url": self.url}

    def credentials(self):
        return {"workspaceId": " ws-1 "}

    def environment(self, folder):
        (folder / "jwt").write_text(f"{self.secret}\n")
        return {"LAMBDA_IDENTITY_LRN": "lrn:iam:1", "LAMBDA_WORKLOAD_IDENTITY_TOKEN_FILE": str(folder / "jwt")}

    async def handle(self, request):
        if (request.method, request.path) == ("POST", "/api/v1/oidc/token"):
            if await request.json() != {"token": self.secret, "identity_lrn": "lrn:iam:1"}:
                raise Refusal(401)
            return web.json_response({"data": {"access_token": self.issue_token(), **dict(self.expiry)}})
        assert (request.path, request.query["workspace_id"]) == ("/api/v1/topology/instance", "ws-1")
        self.authorize(request.headers.get("Authorization"))
        query = request.query
        items, following = self.page(query["region"], query.get("page_token"), query["page_size"])
        return web.json_response({"data": [self.render(item) for item in items], "page_token": following or None})

    def render(self, item):
        domain, _, clique = (item.domain or "").rpartition(".")
        nvlink = {"domain_id": domain, "clique_id": clique} if item.domain else None
        return {"id": item.id, "networkPath": [{"id": switch} for switch in item.path], "nvlink": nvlink}
