"""Finds OCI credentials and signs requests, with Oracle's SDK. Its blocking calls run in threads."""

import base64
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any, TypeVar

import anyio
from msgspec import Meta

from pipeline.clients.http import Auth, said
from pipeline.errors import InputError, TopocastError, UpstreamError
from pipeline.formats.params import Params
from pipeline.secrets import protect
from stages.discovery.providers.clouds import sdk

T = TypeVar("T")
Required = Annotated[str, Meta(min_length=1)]


class OciCredentials(Params, frozen=True):
    tenancy_id: Required
    user_id: Required
    fingerprint: Required
    private_key: Required
    passphrase: str = ""
    # Each node's own region is used in its place.
    region: str = ""


def compute_url(region: str) -> str:
    from oci.regions import endpoint_for

    template = "https://iaas.{region}.{secondLevelDomain}"
    return str(endpoint_for("compute", region, service_endpoint_template=template))


class Signatory:
    """Lives for one discovery, so that each finds credentials that were rotated meanwhile."""

    def __init__(self, key: OciCredentials | None, metadata_url: str, federation_endpoint: str) -> None:
        self._key, self._metadata_url, self._federation_endpoint = key, metadata_url, federation_endpoint
        self._signer: Any = None
        self._lock = anyio.Lock()

    async def tenancy(self) -> str:
        signer = await self._current()
        if tenancy := getattr(signer, "tenancy_id", None):
            return str(tenancy)
        if not _has_token(signer):
            return str(signer.api_key.partition("/")[0])
        with suppress(ValueError, LookupError):
            claims = json.loads(base64.urlsafe_b64decode(signer.api_key.split(".")[1] + "=="))
            return str(claims.get("res_tenant") or claims["tenant"])
        raise UpstreamError(
            "OCI's session token names no tenancy; use an API key or the instance principal", status=401
        )

    def auth_for(self, url: str) -> Auth:
        return _Signature(self, url)

    async def sign(self, url: str) -> Mapping[str, str]:
        from yarl import URL

        # The signature covers the path as aiohttp will spell it.
        target, signer = URL(url), await self._current()
        request = SimpleNamespace(method="GET", url=str(target), path_url=target.raw_path_qs, headers={}, body=None)
        await _call(lambda: signer(request))
        if _has_token(signer):
            protect(signer.api_key.removeprefix("ST$"))
        return dict(request.headers)

    def renew(self, refused: Mapping[str, str]) -> bool:
        """Forget a session token that was refused, unless another request has already replaced it."""
        if self._signer and not _has_token(self._signer):
            return False
        if self._signer and any(self._signer.api_key in value for value in refused.values()):
            self._signer = None
        return True

    async def _current(self) -> Any:
        async with self._lock:
            self._signer = self._signer or await _call(self._find_signer)
            return self._signer

    def _find_signer(self) -> Any:
        import oci

        if key := self._key:
            names = (key.tenancy_id.strip(), key.user_id.strip(), key.fingerprint.strip())
            try:
                return oci.Signer(*names, None, key.passphrase or None, key.private_key)
            except (oci.exceptions.ClientError, ValueError, TypeError, AttributeError):
                raise InputError(
                    "credentials.privateKey: is not an RSA key in PEM form, or the passphrase is wrong"
                ) from None
        with suppress(oci.exceptions.ConfigFileNotFound):
            return oci.Signer.from_config(oci.config.from_file())
        signers, once = oci.auth.signers, oci.retry.NoneRetryStrategy()
        if os.environ.get("OCI_RESOURCE_PRINCIPAL_VERSION"):
            if "KUBERNETES_SERVICE_HOST" in os.environ and "OCI_RESOURCE_PRINCIPAL_RPST" not in os.environ:
                return signers.get_oke_workload_identity_resource_principal_signer(retry_strategy=once)
            return signers.get_resource_principals_signer()
        # The SDK has no argument for the metadata address.
        moved = {"_get_env_override_metadata_base_url": lambda _: self._metadata_url}
        principal = type("InstancePrincipal", (signers.InstancePrincipalsSecurityTokenSigner,), moved)
        return principal(
            federation_endpoint=self._federation_endpoint, retry_strategy=once, federation_client_retry_strategy=once
        )


class _Signature:
    def __init__(self, signatory: Signatory, url: str) -> None:
        self._signatory, self._url = signatory, url

    async def headers(self) -> Mapping[str, str]:
        return await self._signatory.sign(self._url)

    async def refused(self, headers: Mapping[str, str]) -> bool:
        return self._signatory.renew(headers)


def _has_token(signer: Any) -> bool:
    return bool(signer.api_key.startswith("ST$"))


async def _call(work: Callable[[], T]) -> T:
    try:
        return await sdk.in_thread(work, "getting OCI credentials")
    except TopocastError:
        raise
    except Exception as error:
        # The SDK's signers raise a dozen unrelated types.
        status = getattr(error, "status", None)
        raise UpstreamError(
            f"no usable OCI credentials: {said(getattr(error, 'message', None) or error)}; "
            "give an API key, or set up the instance principal or workload identity",
            status=502 if status in (429, 500, 502, 503, 504) else 401,
        ) from None
