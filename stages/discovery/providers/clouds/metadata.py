"""A cloud's metadata service, described once and read two ways: in this process, or by curl on a node."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.http import Api
from pipeline.errors import InputError, UpstreamError
from pipeline.secrets import protect
from pipeline.text import one_line, quoted

ADDRESS_VARIABLE = "TOPOCAST_METADATA_URL"
TIMEOUT_SECONDS = 5
MAX_DOCUMENT_BYTES = 1 << 20
# Fences each document, so that a login banner or a cut-off reply is never taken for one.
_FENCE = "--topocast--"

WORD = r"[A-Za-z0-9][A-Za-z0-9._:-]*"
# A region becomes part of a host name, where a dot or slash would send credentials elsewhere.
REGION = r"[A-Za-z0-9][A-Za-z0-9-]{0,62}"


class SessionToken(Struct, frozen=True):
    """A token to `PUT` for first, and the header that then carries it."""

    path: str
    request_headers: Mapping[str, str]
    header: str


class MetadataService(Struct, frozen=True):
    url: str
    # The documents that identify a machine, below `url`.
    paths: tuple[str, ...]
    headers: Mapping[str, str] = {}
    token: SessionToken | None = None
    # The variable by which the vendor's own tools move the service.
    variable: str = ""

    def at(self, configured: str) -> "MetadataService":
        """The service at the configured address, or else at its default on the host that the environment names."""
        if configured:
            return replace(self, url=configured.rstrip("/"))
        for variable in (ADDRESS_VARIABLE, self.variable):
            if moved := os.environ.get(variable, "").strip():
                moved = moved if "://" in moved else f"http://{moved}"
                check_metadata_url(moved, variable)
                scheme, host, *_ = urlsplit(moved)
                return replace(self, url=f"{scheme}://{host}{urlsplit(self.url).path}")
        return self

    def script(self) -> str:
        """A shell command that prints every document, or fails."""
        steps, carried = [], ""
        if self.token:
            steps.append(f"t=$({self._curl(self.token.path, self.token.request_headers, '-X PUT ')})")
            carried = f'-H "{self.token.header}: $t" '
        steps += [f"d{index}=$({self._curl(path, self.headers, carried)})" for index, path in enumerate(self.paths)]
        fenced = "".join(f'"$d{index}" {_FENCE} ' for index in range(len(self.paths)))
        return " && ".join([*steps, f"printf '%s\\n' '' {_FENCE} {fenced.rstrip()}"])

    def _curl(self, path: str, headers: Mapping[str, str], more: str) -> str:
        options = "".join(f"-H {shlex.quote(f'{key}: {value}')} " for key, value in headers.items())
        return f"curl -fsS --noproxy '*' --max-time {TIMEOUT_SECONDS} {options}{more}{shlex.quote(self.url + path)}"

    def documents_in(self, output: str) -> Sequence[str] | None:
        """What `script` printed, or `None` if it did not get to its end."""
        documents = [part.strip() for part in output.split(_FENCE)[1:-1]]
        return documents if len(documents) == len(self.paths) else None

    async def read(self, clients: Clients, *paths: str) -> list[str]:
        """This machine's documents: those named, or else the identifying ones. Its callers do the retrying."""
        api = Api(
            clients,
            "the metadata service",
            self.url,
            timeout=TIMEOUT_SECONDS,
            attempts=1,
            max_bytes=MAX_DOCUMENT_BYTES,
            proxy=False,
        )

        async def call(method: str, path: str, headers: Mapping[str, str]) -> str:
            return (await api.send(method, path, headers=headers)).body.decode(errors="replace").strip()

        headers = dict(self.headers)
        try:
            if self.token:
                headers[self.token.header] = await call("PUT", self.token.path, self.token.request_headers)
                protect(headers[self.token.header])
            return [await call("GET", path, headers) for path in paths or self.paths]
        except UpstreamError as error:
            advice = "check that this machine is an instance of that cloud, or set imdsUrl"
            raise UpstreamError(f"{error}; {advice}", transient=error.transient) from error


def checked(value: object, pattern: str, what: str) -> str:
    """A value from a metadata service, which proxies and captive portals may have replaced with a page."""
    if not isinstance(value, str) or len(value) > 255 or not re.fullmatch(pattern, value):
        raise ValueError(f"{quoted(value, 40)} is not a valid {what}")
    return value


def no_identity(error: Exception) -> str:
    return one_line(f"the metadata service gave no identity ({error}); check imdsUrl, and that no proxy answers for it")


def check_metadata_url(url: str, where: str) -> None:
    if url and not re.fullmatch(r"https?://[A-Za-z0-9._:\[\]-]+(/[A-Za-z0-9._~/%-]*)?", url):
        raise InputError(f"{where}: expected a URL such as https://host:port/path, with no user name or query")
