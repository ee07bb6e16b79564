"""The parameters of provider `http`. A misspelt key would change what is read, so unknown ones are refused."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from pipeline.clients.http import check_url
from pipeline.clients.http.oauth import AuthStyle
from pipeline.clients.http.paging import MAX_PAGES
from pipeline.errors import InputError
from pipeline.formats.duration import Duration
from pipeline.formats.marks import ADDRESS, CHOOSES_DATA, ENDPOINT
from pipeline.formats.params import Params
from pipeline.text import quoted
from stages.discovery.providers.clouds.base import RestCloudParams

# A JSON Pointer (RFC 6901).
_Pointer = Annotated[str, Meta(pattern=r"^(/.*)?$", max_length=1000)]
_Name = Annotated[str, Meta(min_length=1, max_length=200)]
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+").fullmatch
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


class _Strict(Params, frozen=True, forbid_unknown_fields=True):
    pass


def _check_header(name: str, value: str = "") -> None:
    if not _HEADER_NAME(name) or name.lower() in _FRAMING_HEADERS or not value.isprintable():
        raise InputError(f"the header {quoted(name)} cannot be sent; check its name and value")


class Request(_Strict, frozen=True):
    url: str
    method: Literal["GET"] = "GET"
    headers: dict[str, str] = {}
    query: dict[str, str] = {}

    def __post_init__(self) -> None:
        check_url(self.url, "url", https=True)
        for name, value in self.headers.items():
            _check_header(name, value)


class OAuth(_Strict, frozen=True):
    token_url: str
    scopes: tuple[str, ...] = ()
    auth_style: AuthStyle = "auto"

    def __post_init__(self) -> None:
        check_url(self.token_url, "tokenUrl", https=True)


class BearerLogin(_Strict, frozen=True):
    url: str
    token_pointer: _Pointer = "/access_token"
    method: Literal["POST", "PUT"] = "POST"
    encoding: Literal["json", "form"] = "json"

    def __post_init__(self) -> None:
        check_url(self.url, "url", https=True)


class Authentication(_Strict, frozen=True):
    type: Literal["none", "basic", "apiKey", "oauth2", "bearer"] = "none"
    header_name: str = "X-API-Key"
    oauth2: OAuth | None = None
    bearer: BearerLogin | None = None

    def __post_init__(self) -> None:
        _check_header(self.header_name)
        if self.type == "oauth2" and not self.oauth2:
            raise InputError("type oauth2 needs oauth2.tokenUrl")
        for section, given in (("oauth2", self.oauth2), ("bearer", self.bearer)):
            if given and self.type != section:
                raise InputError(f"{section} is given, but type is {self.type}; set type: {section}")


class Pagination(_Strict, frozen=True):
    mode: Literal["none", "page", "offset", "cursor"] = "cursor"
    size_param: str = ""
    page_param: _Name = "page"
    initial_page: Annotated[int, Meta(ge=0)] = 1
    offset_param: _Name = "offset"
    initial_offset: Annotated[int, Meta(ge=0)] = 0
    cursor_param: _Name = "cursor"
    completion: Literal["empty", "short"] = "empty"
    max_pages: Annotated[int, Meta(ge=1, le=MAX_PAGES)] = 1000

    def __post_init__(self) -> None:
        if self.completion == "short" and not self.size_param:
            raise InputError("completion: short needs sizeParam, so that the size of a full page is known")


class Fields(_Strict, frozen=True):
    identity: _Pointer = "/instance_id"
    network_path: _Pointer = "/network_path"
    accelerator_domain: _Pointer = "/accelerator_domain"
    region: _Pointer = "/region"
    # This one counts from the top of the reply, and the others from an item.
    next_cursor: _Pointer = "/next_cursor"


class Parsing(_Strict, frozen=True):
    type: Literal["default", "mapping"] = "mapping"
    items_pointer: _Pointer = "/items"
    fields: Fields = Fields()


class HttpParams(RestCloudParams, frozen=True, kw_only=True, forbid_unknown_fields=True):
    request: Annotated[Request, ADDRESS]
    auth: Annotated[Authentication, ENDPOINT] = Authentication()
    pagination: Annotated[Pagination, CHOOSES_DATA] = Pagination()
    parsing: Annotated[Parsing, CHOOSES_DATA] = Parsing()
    missing_nodes: Literal["error", "warn"] = "warn"
    timeout: Duration = Duration(300)
    max_response_bytes: Annotated[int, Meta(ge=1, le=1 << 29), CHOOSES_DATA] = 32 << 20

    def __post_init__(self) -> None:
        if self.timeout <= 0:
            raise InputError("timeout must be longer than 0")
