"""Compute Engine, and the endpoint that trades a service account's signature for a token."""

import json
import re

import jwt
from aiohttp import web

from tests.support.cloud import FakeCloud
from tests.support.keys import private_key, private_pem


class Fake(FakeCloud):
    provider = "gcp"
    regions = ("us-central1-a", "europe-west4-b")
    renews_tokens = True

    def instance_id(self, number):
        return str(2**64 - 1 - number)

    def domain_of(self, path):
        return path[0] if path[0] == "leaf-1" else None

    def params(self):
        return {"endpoint": self.url}

    def environment(self, folder):
        account = {
            "type": "service_account",
            "project_id": "training",
            "client_email": "topocast@training.example",
            "private_key": private_pem(),
            "token_uri": f"{self.url}/token",
        }
        (folder / "account.json").write_text(json.dumps(account))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(folder / "account.json")}

    async def handle(self, request):
        if request.path == "/token":
            form = await request.post()
            if form.get("subject_token") != "federated":
                jwt.decode(form["assertion"], private_key().public_key(), ["RS256"], {"verify_aud": False})
            return web.json_response({"access_token": self.issue_token(), "expires_in": 3600})
        zone = re.fullmatch("/compute/v1/projects/training/zones/([^/]+)/instances", request.path)[1]
        self.authorize(request.headers.get("Authorization"))
        assert int(request.query["maxResults"]) <= 500
        items, token = self.page(zone, request.query.get("pageToken"), request.query["maxResults"])
        listing = {"items": [_item(item) for item in items], "nextPageToken": token}
        return web.json_response({key: value for key, value in listing.items() if value})


def _item(instance):
    machine = "a4x-highgpu-4g" if instance.domain else "a4-highgpu-8g"
    place = dict(zip(("subblock", "block", "cluster"), instance.path, strict=False))
    return {
        "id": instance.id,
        "name": f"vm-{instance.name}",
        "machineType": f"https://compute.example/zones/{instance.region}/machineTypes/{machine}",
        "resourceStatus": {"physicalHostTopology": place} if place else {},
    }
