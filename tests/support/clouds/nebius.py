"""Nebius's instance and token services, over real gRPC."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import jwt
from aiohttp import web
from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.compute import v1 as compute
from nebius.api.nebius.iam import v1 as iam

from tests.support.cloud import EndlessReply, FakeCloud, Refusal
from tests.support.keys import private_key, private_pem

_CODES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}


class Fake(FakeCloud):
    provider = "nebius"
    regions = ("eu-north1", "eu-west1")
    renews_tokens = True

    def instance_id(self, number):
        return f"computeinstance-e00{number}"

    def params(self):
        return {"endpoint": self.url}

    def credentials(self):
        account = {"serviceAccountId": "serviceaccount-1", "publicKeyId": "publickey-1", "privateKey": private_pem()}
        return account | {"projectId": "project-1"}

    async def exchange(self, data, context):
        proof = iam.ExchangeTokenRequest.FromString(data).subject_token
        claims = jwt.decode(proof, private_key().public_key(), ["RS256"], {"verify_aud": False})
        assert (claims["sub"], jwt.get_unverified_header(proof)["kid"]) == ("serviceaccount-1", "publickey-1")
        grant = iam.CreateTokenResponse(access_token=self.issue_token(), token_type="Bearer", expires_in=3600)
        return grant.SerializeToString()

    async def list(self, data, context):
        request = compute.ListInstancesRequest.FromString(data)
        assert request.parent_id == "project-1"
        try:
            self.authorize(dict(context.invocation_metadata()).get("authorization"))
            items, token = self.page(None, request.page_token, request.page_size)
        except Refusal as refusal:
            await context.abort(grpc.StatusCode[_CODES[refusal.status]], self.complaint())
        except EndlessReply:
            await asyncio.Event().wait()
        except web.HTTPOk:
            # An empty message is a valid empty list, so the nearest fault is one that is cut short.
            return b"\x0a\x7f"
        return compute.ListInstancesResponse(items=[*map(_item, items)], next_page_token=token).SerializeToString()

    @asynccontextmanager
    async def running(self):
        methods = {
            "nebius.compute.v1.InstanceService": {"List": grpc.unary_unary_rpc_method_handler(self.list)},
            "nebius.iam.v1.TokenExchangeService": {"Exchange": grpc.unary_unary_rpc_method_handler(self.exchange)},
        }
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(*pair) for pair in methods.items()])
        self.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            yield self
        finally:
            await server.stop(None)


def _item(instance):
    path = compute.InstanceStatusInfinibandTopologyPath(path=instance.path[::-1]) if instance.path else None
    return compute.Instance(
        metadata=ResourceMetadata(id=instance.id),
        spec=compute.InstanceSpec(nvl_instance_group_id=instance.domain),
        status=compute.InstanceStatus(infiniband_topology_path=path),
    )
