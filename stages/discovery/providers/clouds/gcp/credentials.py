"""Application Default Credentials: a file, which Google's SDK turns into tokens, or else the machine's account."""

import asyncio
import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec

from pipeline.clients import Clients
from pipeline.clients.http import Login, Tls, Token, said
from pipeline.clients.http.transport import Reply, Request, exchange
from pipeline.errors import InputError, UpstreamError
from stages.discovery.providers.clouds import sdk
from stages.discovery.providers.clouds.metadata import MAX_DOCUMENT_BYTES, WORD, MetadataService, checked

T = TypeVar("T")

# Federation takes no narrower scope. What the token may do is up to IAM.
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"


class _Grant(msgspec.Struct, frozen=True):
    access_token: str
    expires_in: float | None = None


class DefaultCredentials:
    def __init__(self, clients: Clients, metadata: MetadataService) -> None:
        self._clients, self._metadata = clients, metadata
        gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config" / "gcloud")
        usual = gcloud / "application_default_credentials.json"
        self._file = os.environ.get(_FILE_VARIABLE) or (str(usual) if os.path.exists(usual) else "")  # noqa: PTH110

    def login(self) -> Login:
        fetch = self._token_from_file if self._file else self._token_from_metadata
        return Login(self._clients, ("gcp", self._file, self._metadata.url), fetch)

    async def project(self) -> str:
        if project := os.environ.get("GOOGLE_CLOUD_PROJECT"):
            return project
        if self._file:
            if project := await self._with_sdk(lambda credentials, project, send: project):
                return str(project)
            raise InputError(f"{self._file} names no project; set the parameter project_id")
        try:
            return checked((await self._metadata.read(self._clients, "/project/project-id"))[0], WORD, "project ID")
        except (UpstreamError, ValueError) as error:
            raise InputError(f"the project is unknown, so set the parameter project_id: {error}") from error

    async def _token_from_metadata(self) -> Token:
        advice = f"no Google credentials were found; set {_FILE_VARIABLE}, or attach a service account"
        try:
            (document,) = await self._metadata.read(self._clients, "/instance/service-accounts/default/token")
            grant = msgspec.json.decode(document, type=_Grant)
        except UpstreamError as error:
            raise UpstreamError(f"{advice}: {error}", transient=error.transient) from error
        except msgspec.DecodeError:
            raise UpstreamError(f"{advice}: the metadata service gave no token", transient=False) from None
        return Token(grant.access_token, grant.expires_in)

    async def _token_from_file(self) -> Token:
        def refresh(credentials: Any, project: str | None, send: object) -> Token:
            credentials.refresh(send)
            expiry = credentials.expiry and credentials.expiry.replace(tzinfo=UTC)
            return Token(credentials.token, expiry and (expiry - datetime.now(UTC)).total_seconds())

        return await self._with_sdk(refresh)

    async def _with_sdk(self, use: Callable[[Any, str | None, object], T]) -> T:
        loop = asyncio.get_running_loop()

        def send(url: str, method: str = "GET", body: Any = None, headers: Any = None, **options: object) -> object:
            """The SDK's transport, on ours, which limits a reply's time and size."""
            data = body.encode() if isinstance(body, str) else body
            reply = asyncio.run_coroutine_threadsafe(self._exchange(method, url, headers or {}, data), loop).result()
            return SimpleNamespace(status=reply.status, headers=reply.headers, data=reply.body)

        def work() -> T:
            import google.auth
            from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError

            try:
                transport: Any = send
                return use(*google.auth.default(_SCOPES, transport), send)
            except (DefaultCredentialsError, AttributeError) as error:
                raise InputError(f"{self._file} is not a Google credentials file: {said(error.args[0])}") from None
            except (GoogleAuthError, OSError, ValueError, TypeError) as error:
                outage = bool(getattr(error, "retryable", False))
                message = f"Google gave no token for {self._file}: {said(error.args[0] if error.args else error)}"
                raise UpstreamError(message, status=502 if outage else 401, retried=outage) from None

        return await sdk.in_thread(work, "getting a token from Google")

    async def _exchange(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> Reply:
        request = Request(method, url, {}, headers, body)
        try:
            with sdk.deadline("the call"):
                return await exchange(self._clients, request, tls=Tls(), proxy=True, max_bytes=MAX_DOCUMENT_BYTES)
        except UpstreamError as error:
            raise UpstreamError(f"getting a token from Google failed: {error}", transient=error.transient) from error
