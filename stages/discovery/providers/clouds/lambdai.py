"""Provider `lambdai`: Lambda's topology API."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import field

from pipeline.clients.files import read_file
from pipeline.clients.http import Api, Auth, Entry, Login, Page, Token, all_pages, bearer, check_url
from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.formats.marks import ADDRESS, ENDPOINT, marked
from pipeline.formats.params import Params
from pipeline.runtime.components import ProviderContext
from pipeline.secrets import protect
from stages.discovery.providers.clouds.base import CloudProvider, PageSizes, RestCloudParams
from stages.discovery.providers.records import Record
from stages.discovery.providers.rest import (
    Text,
    TokenCredentials,
    Wire,
    api_of,
    credentials_of,
)

_TOKEN_FILE = "/var/run/secrets/lambda.ai/serviceaccount/token"
_MAX_JWT_BYTES = 1 << 16


class LambdaiParams(RestCloudParams, frozen=True, kw_only=True):
    url: Annotated[str, ADDRESS]

    def __post_init__(self) -> None:
        check_url(self.url, "url")


class _Workspace(Params, frozen=True):
    workspace_id: Text


class _Switch(Wire, frozen=True):
    id: str


class _NvLink(Wire, frozen=True):
    domain_id: str | None = None
    clique_id: str | int | None = None


class _Instance(Entry, frozen=True):
    id: str
    path: list[_Switch] | None = field(name="networkPath", default=None)
    nvlink: _NvLink | None = None

    def record(self) -> Record:
        parts = (self.nvlink.domain_id, self.nvlink.clique_id) if self.nvlink else (None,)
        domain = None if None in parts or "" in parts else ".".join(map(str, parts))
        return Record(self.id, tuple(switch.id for switch in self.path or ()), domain)


class _Listing(Wire, frozen=True):
    data: list[_Instance] | None
    page_token: str | None = None


class _Key(Wire, frozen=True):
    access_token: str
    expires_in: float | None = None
    expires_at: str | None = None

    def lifetime(self) -> float | None:
        with suppress(ValueError, TypeError):
            return (datetime.fromisoformat(self.expires_at or "") - datetime.now(UTC)).total_seconds()
        return self.expires_in or None


class _Exchanged(Wire, frozen=True):
    data: _Key


async def _exchange(api: Api, identity: str, path: Path) -> Token:
    # Read each time, since the kubelet rotates it.
    jwt = decode_text(await read_file(path, _MAX_JWT_BYTES), str(path)).strip()
    if not jwt:
        raise InputError(f"{path} is empty; it should hold the pod's service account token")
    protect(jwt)
    key = (await api.post("api/v1/oidc/token", _Exchanged, json={"token": jwt, "identity_lrn": identity})).data
    return Token(key.access_token, key.lifetime())


class LambdaiProvider(CloudProvider[LambdaiParams]):
    page_sizes = PageSizes(default=200)
    provider_id_scheme = "lambda"

    def __init__(self, params: LambdaiParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._workspace = credentials_of(context, _Workspace).workspace_id.strip()
        api = api_of(context, params, "Lambda", params.url)
        self._api = api.using(self._auth(api))

    def _auth(self, api: Api) -> Auth:
        if "token" in map(str.lower, self.context.credentials or ()):
            return bearer(credentials_of(self.context, TokenCredentials).token)
        identity = os.environ.get("LAMBDA_IDENTITY_LRN", "").strip() or os.environ.get("LAMBDA_ROLE_LRN", "").strip()
        if not identity:
            raise InputError("give the credential token, or set LAMBDA_IDENTITY_LRN for workload identity")
        if chosen := [key for key in marked(LambdaiParams, ENDPOINT) if key.lower() in self.context.caller_params]:
            raise InputError(
                f"{chosen[0]} is not the config's, and the workload identity goes only to a configured endpoint; "
                "set it in the config's providerParams, or send the credential token",
                status=403,
            )
        path = Path(os.environ.get("LAMBDA_WORKLOAD_IDENTITY_TOKEN_FILE") or _TOKEN_FILE)
        return Login(api.clients, (api.url, identity, path), partial(_exchange, api, identity, path))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        query = {"workspace_id": self._workspace, "region": region, "page_size": str(self.page_size)}

        async def page(token: str) -> Page[_Instance]:
            paged = query | {"page_token": token}
            listing = await self._api.get("api/v1/topology/instance", _Listing, self.bad, query=paged)
            return Page(listing.data or [], listing.page_token)

        return [instance.record() for instance in await all_pages("Lambda", page)]
