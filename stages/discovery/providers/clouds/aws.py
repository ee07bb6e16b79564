"""AWS: EC2's `DescribeInstanceTopology`."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from pipeline.clients.access import InputFile
from pipeline.clients.http import Page, Tls, all_pages, said
from pipeline.clients.http.api import MAX_REPLY_BYTES
from pipeline.clients.http.transport import Request, exchange
from pipeline.clients.retries import with_retries
from pipeline.errors import TRANSIENT_STATUSES, UpstreamError
from pipeline.formats.params import Params
from pipeline.model.inventory import Identity
from pipeline.runtime.components import ProviderContext
from pipeline.secrets import protect
from pipeline.telemetry.metrics import Metric
from pipeline.text import quoted
from stages.discovery.providers.clouds import sdk
from stages.discovery.providers.clouds.base import MetadataProvider, PageSizes
from stages.discovery.providers.clouds.metadata import REGION, MetadataService, SessionToken, checked
from stages.discovery.providers.records import Record, is_value
from stages.discovery.providers.rest import credentials_of

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

MAX_IDS = 100
_LATENCY = Metric(
    "Histogram", "topograph_aws_api_latency", "Seconds per call to EC2.", ("region", "status"), sdk.LATENCY_BUCKETS
)
_STATUS_OF_CODE = {"AuthFailure": 401, "ExpiredToken": 401, "RequestExpired": 401, "UnauthorizedOperation": 403}
_ADVICE = {401: "; check the credentials and the clock", 403: "; allow ec2:DescribeInstanceTopology"}

# Takes the SDK's arguments and gives its reply.
Describe = Callable[[dict[str, Any]], Awaitable[Mapping[str, Any]]]


class AwsCredentials(Params, frozen=True):
    access_key_id: Annotated[str, Meta(min_length=1)]
    secret_access_key: Annotated[str, Meta(min_length=1)]
    token: str = ""


class _IdsRefusedError(UpstreamError):
    """One instance that is gone, or one malformed ID, can make EC2 refuse a whole batch."""


def record_of(item: Mapping[str, Any]) -> Record:
    """One item of `Instances`, as the SDK gives it or the CLI has saved it."""
    instance, switches, block = (item.get(key) for key in ("InstanceId", "NetworkNodes", "CapacityBlockId"))
    instance, switches = instance if isinstance(instance, str) else "", switches or []
    if not isinstance(switches, list | tuple) or not all(isinstance(one, str) and is_value(one) for one in switches):
        return Record(
            instance, reason=f"EC2's record of it has the NetworkNodes {quoted(switches)}, which do not form a path"
        )
    return Record(instance, tuple(switches)[::-1], block if isinstance(block, str) and is_value(block) else None)


async def _records(describe: Describe, ids: Sequence[str], page_size: int) -> list[Record]:
    async def page(arguments: dict[str, Any], token: str) -> Page[Record]:
        reply = await describe(arguments | ({"NextToken": token} if token else {}))
        return Page([*map(record_of, reply["Instances"])], reply.get("NextToken"))

    records: list[Record] = []
    try:
        for start in range(0, len(ids), MAX_IDS):
            records += await all_pages("EC2", partial(page, {"InstanceIds": ids[start : start + MAX_IDS]}))
    except _IdsRefusedError:
        return await all_pages("EC2", partial(page, {"MaxResults": page_size}))
    return records


class AwsProvider(MetadataProvider[sdk.SdkParams]):
    page_sizes = PageSizes(default=100, most=100)
    region_pattern = REGION
    instance_pattern = r"i-[A-Za-z0-9-]+"
    provider_id_scheme = "aws"
    advice = "EC2 has a topology only for running instances of the accelerated and HPC types"
    metadata = MetadataService(
        "http://169.254.169.254/latest",
        ("/meta-data/instance-id", "/meta-data/placement/region"),
        token=SessionToken("/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, "X-aws-ec2-metadata-token"),
        variable="AWS_EC2_METADATA_SERVICE_ENDPOINT",
    )

    def __init__(self, params: sdk.SdkParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        sdk.require_extra("aws", "aiobotocore")
        self._keys = None if context.credentials is None else credentials_of(self.context, AwsCredentials)

    @classmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        instance, region = documents
        return Identity(checked(instance, cls.instance_pattern, "instance ID"), checked(region, REGION, "region"))

    @classmethod
    def region_of(cls, node: "KubeNode") -> str:
        zone = re.match(r"aws:///([a-z]+(?:-[a-z]+)+-[0-9]+)", node.provider_id)
        return super().region_of(node) or (zone[1] if zone else "")

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        loader = await sdk.in_thread(_load_sdk, "loading the AWS SDK")
        client: Any = None

        async def describe(arguments: dict[str, Any]) -> Mapping[str, Any]:
            nonlocal client
            what = f"EC2 DescribeInstanceTopology in {region}"
            try:
                with sdk.timed(_LATENCY, region), sdk.deadline(what):
                    client = client or await opened.enter_async_context(self._client(region, loader))
                    reply: Mapping[str, Any] = await client.describe_instance_topology(**arguments)
            except Exception as error:
                raise _translated(error, what) from None
            if "Instances" not in reply:
                raise UpstreamError(f"{what} was answered with another document; check the endpoint", transient=False)
            return reply

        async def renew() -> bool:
            nonlocal client
            client = None
            return self._keys is None

        async with AsyncExitStack() as opened:
            return await _records(
                lambda arguments: with_retries(partial(describe, arguments), renew), list(instances), self.page_size
            )

    @asynccontextmanager
    async def _client(self, region: str, loader: object) -> AsyncIterator[Any]:
        """A new session each time, which finds credentials that were rotated meanwhile."""
        from aiobotocore.config import AioConfig
        from aiobotocore.session import get_session

        session = get_session()
        session.register_component("data_loader", loader)
        if (service := self.metadata_service).url != self.metadata.url:
            session.set_config_variable("ec2_metadata_service_endpoint", service.url.removesuffix("/latest"))
        if keys := self._keys:
            session.set_credentials(keys.access_key_id.strip(), keys.secret_access_key.strip(), keys.token.strip())
        config = AioConfig(retries={"mode": "standard", "total_max_attempts": 1})
        async with session.create_client(
            "ec2", region, endpoint_url=self.params.endpoint or None, config=config
        ) as ec2:
            if not (credentials := await session.get_credentials()):
                raise UpstreamError(
                    "no AWS credentials were found; give accessKeyId and secretAccessKey, or an IAM role",
                    transient=False,
                )
            frozen = await credentials.get_frozen_credentials()
            for secret in (frozen.access_key, frozen.secret_key, frozen.token):
                protect(secret or "")
            bundle = session.get_config_variable("ca_bundle")
            tls = Tls(InputFile(bundle, Path(bundle)) if bundle else None)
            ec2.meta.events.register("before-send.ec2", partial(self._send, tls))
            yield ec2

    async def _send(self, tls: Tls, request: Any, **event: object) -> object:
        """Carry the signed request on our own transport, since the SDK's reads a reply of any length."""
        from aiobotocore.awsrequest import AioAWSResponse

        headers = {key: text.decode() if isinstance(text, bytes) else text for key, text in request.headers.items()}
        signed = Request(request.method, request.url, {}, headers, request.body.encode())
        try:
            reply = await exchange(self.context.clients, signed, tls=tls, proxy=True, max_bytes=MAX_REPLY_BYTES)
        except UpstreamError as error:
            raise UpstreamError(f"EC2 at {request.url} failed: {error}", transient=error.transient) from error

        async def read() -> bytes:
            return reply.body

        return AioAWSResponse(request.url, reply.status, reply.headers, SimpleNamespace(read=read))


@cache
def _load_sdk() -> object:
    """The imports and EC2's description take about a second, so it is spent once."""
    from aiobotocore.session import get_session

    loader = get_session().get_component("data_loader")
    loader.load_service_model("ec2", "service-2", api_version=None)
    return loader


def _translated(error: Exception, what: str) -> Exception:
    from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
    from botocore.exceptions import ConnectionError as UnreachableError
    from botocore.parsers import ResponseParserError

    if isinstance(error, ClientError):
        refusal, http = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPStatusCode"]
        code = str(refusal.get("Code"))
        status = _STATUS_OF_CODE.get(code, http if http in (401, 403) else 502)
        if error.operation_name != "DescribeInstanceTopology":
            what = f"{what}: {error.operation_name}"
        advice = _ADVICE.get(status, "") if error.operation_name == "DescribeInstanceTopology" else "; check the role"
        message = f"{what} was answered with {http} {said(code)} {said(refusal.get('Message') or '')}{advice}"
        kind = _IdsRefusedError if code.startswith(("InvalidInstanceID", "InvalidParameterValue")) else UpstreamError
        return kind(message, status=status, transient=http in TRANSIENT_STATUSES or code == "RequestLimitExceeded")
    if isinstance(error, ResponseParserError):
        return UpstreamError(f"{what} was answered with something other than XML; check the endpoint")
    if isinstance(error, BotoCoreError | OSError | ValueError):
        outage = isinstance(error, UnreachableError | HTTPClientError)
        return UpstreamError(f"{what} failed: {said(error)}", transient=outage)
    return error
