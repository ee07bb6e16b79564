"""What the providers that call a REST API have in common: TLS parameters, credentials and the client's set-up."""

from typing import Annotated, Protocol, TypeVar

from msgspec import Meta, Struct

from pipeline.clients.http import Api, Tls
from pipeline.errors import InputError
from pipeline.formats.marks import ENDPOINT
from pipeline.formats.params import Params, convert
from pipeline.runtime.components import ProviderContext

T = TypeVar("T")

Text = Annotated[str, Meta(min_length=1, max_length=65_536)]

# They decide who can pose as the endpoint.
TLS_PARAMS = ("caFile", "insecureSkipVerify")
ALL_ERRORS = range(400, 600)


class TlsParams(Protocol):
    @property
    def ca_file(self) -> str: ...

    @property
    def insecure_skip_verify(self) -> bool: ...


class RestParams(Params, frozen=True, kw_only=True):
    ca_file: Annotated[str, ENDPOINT] = ""
    insecure_skip_verify: Annotated[bool, ENDPOINT] = False


class Wire(Struct, frozen=True, gc=False):
    """The base of reply structs. Fields that we do not name are skipped."""


class TokenCredentials(Params, frozen=True):
    token: Text


class PasswordCredentials(Params, frozen=True):
    username: Text
    password: Text


class KeyCredentials(Params, frozen=True):
    api_key: Text


class ClientCredentials(Params, frozen=True):
    client_id: Text
    client_secret: Text


def credentials_of(context: ProviderContext, shape: type[T]) -> T:
    try:
        return convert(context.credentials, shape, "credentials", secret=True)
    except InputError as error:
        raise InputError(f"{error} (give them in the file at credentialsPath, or in provider.creds)") from error


def api_of(context: ProviderContext, params: TlsParams, service: str, url: str, passed: range = range(0)) -> Api:
    tls = Tls(context.files.input(params.ca_file) if params.ca_file else None, not params.insecure_skip_verify)
    headers = {"Accept": "application/json"}
    return Api(context.clients, service, url, tls=tls, headers=headers, passed=passed)
