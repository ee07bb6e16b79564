"""Nebius: the InfiniBand path of each instance in a project, over gRPC."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import anyio
import msgspec

from pipeline.clients import Clients
from pipeline.clients.http import Auth, Login, Page, Token, all_pages, bearer, said
from pipeline.clients.retries import with_retries
from pipeline.errors import InputError, UpstreamError
from pipeline.formats.params import Params
from pipeline.model.inventory import Identity
from pipeline.runtime.components import ProviderContext
from pipeline.secrets import protect
from pipeline.text import counted
from stages.discovery.providers.clouds import sdk
from stages.discovery.providers.clouds.base import MetadataProvider, PageSizes
from stages.discovery.providers.clouds.metadata import REGION, WORD, MetadataService, checked
from stages.discovery.providers.records import Record
from stages.discovery.providers.rest import credentials_of

_TIERS = 3
_MAX_REPLY_BYTES = 64 << 20
# The metadata service renews its token itself, and does not say here how long one lasts.
_METADATA_TOKEN_SECONDS = 120.0
_STATUS_OF_CODE = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "DEADLINE_EXCEEDED": 504}
_TRANSIENT_CODES = ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "INTERNAL", "UNKNOWN", "ABORTED", "DEADLINE_EXCEEDED")
_ADVICE = {401: "; check the credentials", 403: "; let the service account view the project's instances"}


class NebiusCredentials(Params, frozen=True):
    service_account_id: str = ""
    public_key_id: str = ""
    private_key: str = ""
    project_id: str = ""

    def __post_init__(self) -> None:
        parts = (self.service_account_id, self.public_key_id, self.private_key)
        if any(parts) and not all(parts):
            raise InputError("give all of serviceAccountId, publicKeyId and privateKey, or none")


class _InstanceData(msgspec.Struct, frozen=True):
    id: str
    region: str


async def _records(list_page: Callable[[str], Awaitable[Any]]) -> list[Record]:
    async def page(token: str) -> Page[Record]:
        listing = await list_page(token)
        return Page([_record(item) for item in listing.items], listing.next_page_token)

    return await all_pages("Nebius", page)


def _record(item: Any) -> Record:
    place = item.status.infiniband_topology_path
    path, domain = tuple(place.path if place else ())[::-1], item.spec.nvl_instance_group_id
    if path and len(path) != _TIERS:
        reason = f"its InfiniBand path has {counted(len(path), 'part')}, not fabric, POD and scalable unit; ask Nebius"
        return Record(item.metadata.id, (), domain, reason=reason)
    return Record(item.metadata.id, path, domain)


class NebiusProvider(MetadataProvider[sdk.SdkParams]):
    page_sizes = PageSizes(default=200, most=999)
    # A project lies in one region, and the call names only the project.
    regional = False
    instance_pattern = r"computeinstance-[A-Za-z0-9-]+"
    provider_id_scheme = "nebius"
    advice = "it must run in the project that is asked, and belong to a GPU cluster"
    metadata = MetadataService(
        "http://metadata.nebius.internal/v1", ("/instance-data/id", "/instance-data/region"), {"Metadata": "true"}
    )

    def __init__(self, params: sdk.SdkParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        sdk.require_extra("nebius", "nebius")
        self._account = credentials_of(self.context, NebiusCredentials)

    @classmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        instance, region = documents
        return Identity(checked(instance, cls.instance_pattern, "instance ID"), checked(region, REGION, "region"))

    @classmethod
    async def own_identity(cls, service: MetadataService, clients: Clients) -> Identity:
        (document,) = await service.read(clients, "/instance-data")
        data = msgspec.json.decode(document, type=_InstanceData)
        return cls.identity_in((data.id, data.region))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        project = self._account.project_id.strip() or await self._own("/instance-data/parent_id", WORD, "projectId")
        compute = await sdk.in_thread(_load_sdk, "loading the Nebius SDK")
        async with self._channel() as channel:
            service, auth = compute.InstanceServiceClient(channel), self._auth(channel)
            proof: Mapping[str, str] = {}

            async def list_page(token: str) -> Any:
                nonlocal proof
                proof = await auth.headers()
                request = compute.ListInstancesRequest(parent_id=project, page_size=self.page_size, page_token=token)
                return await _call("listing instances", service.list, request, proof)

            return await _records(lambda token: with_retries(partial(list_page, token), lambda: auth.refused(proof)))

    def _auth(self, channel: Any) -> Auth:
        clients, account = self.context.clients, self._account
        if account.private_key:
            return Login(clients, ("nebius", self.params.endpoint, account), partial(_trade_key, account, channel))
        if token := os.environ.get("NEBIUS_IAM_TOKEN") or os.environ.get("IAM_TOKEN"):
            protect(token)
            return bearer(token)

        async def own_token() -> Token:
            found = await self._own("/iam/sa/token/access_token", "", "a service account's key")
            return Token(found, _METADATA_TOKEN_SECONDS)

        return Login(clients, ("nebius", self.metadata_service.url), own_token)

    async def _own(self, path: str, pattern: str, instead: str) -> str:
        try:
            (document,) = await self.metadata_service.read(self.context.clients, path)
            return checked(document, pattern, "ID") if pattern else document
        except (UpstreamError, ValueError) as error:
            message = f"the credentials lack {instead}, and this machine cannot supply it: {error}"
            raise UpstreamError(message, status=500, transient=getattr(error, "transient", False)) from error

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[Any]:
        from nebius.aio.channel import NoCredentials
        from nebius.base.options import INSECURE
        from nebius.base.resolver import Constant
        from nebius.sdk import SDK

        endpoint = urlsplit(self.params.endpoint)
        options: list[tuple[str, Any]] = [("grpc.max_receive_message_length", _MAX_REPLY_BYTES)]
        channel = SDK(
            # Tokens are added to each call, so that they are masked and renewed as every provider's are.
            credentials=NoCredentials(),
            domain=os.environ.get("NEBIUS_ENDPOINT") or None,
            resolver=Constant(endpoint.netloc) if endpoint.netloc else None,
            options=[*options, (INSECURE, True)] if endpoint.scheme == "http" else options,
            user_agent_prefix="topocast",
        )
        try:
            yield channel
        finally:
            with anyio.move_on_after(2, shield=True):
                await channel.close()


def _load_sdk() -> Any:
    for module in ("nebius.sdk", "nebius.api.nebius.iam.v1"):
        import_module(module)
    return import_module("nebius.api.nebius.compute.v1")


async def _trade_key(account: NebiusCredentials, channel: Any) -> Token:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from nebius.api.nebius.iam.v1 import TokenExchangeServiceClient
    from nebius.base.service_account.service_account import ServiceAccount

    try:
        key = load_pem_private_key(account.private_key.encode(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise InputError("credentials.privateKey: is not an RSA key in PEM form without a passphrase")
    signer = ServiceAccount(key, account.public_key_id.strip(), account.service_account_id.strip())
    request = signer.get_exchange_token_request()
    protect(request.subject_token)
    grant = await _call("the token exchange", TokenExchangeServiceClient(channel).exchange, request, {})
    return Token(grant.access_token, grant.expires_in or None)


async def _call(what: str, method: Callable[..., Any], request: object, headers: Mapping[str, str]) -> Any:
    from nebius.aio.service_error import RequestError

    # One try each, since the SDK would retry a throttled call with no pause.
    metadata = [(key.lower(), value) for key, value in headers.items()]
    call = method(request, metadata=metadata, retries=1, timeout=None, per_retry_timeout=None)
    call.wait_for_ready = False
    try:
        with sdk.deadline(f"Nebius: {what}"):
            reply = await call
    except RequestError as error:
        code = error.status.code.name
        status = _STATUS_OF_CODE.get(code, 502)
        message = f"Nebius: {what} failed with {code} {said(error.status.message)}{_ADVICE.get(status, '')}"
        raise UpstreamError(message, status=status, transient=code in _TRANSIENT_CODES) from None
    if reply is None:
        raise UpstreamError(f"Nebius: {what} was answered with another message; check the endpoint", transient=False)
    return reply
