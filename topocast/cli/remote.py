"""A running server, as the commands that take `--server` reach it."""

import os
from collections.abc import Callable
from pathlib import Path
from shlex import join
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import SplitResult, urlencode, urlsplit

import click
import msgspec

from pipeline.clients.files import read_argument
from pipeline.errors import InputError, TopocastError
from pipeline.formats.encoding import decode_text
from pipeline.secrets import protect
from pipeline.text import one_line, quoted
from topocast.config.loading import blamed_on

if TYPE_CHECKING:
    from http.client import HTTPConnection

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

TOKEN_VARIABLE = "TOPOCAST_TOKEN"
MAX_REPLY_BYTES = 512 << 20
_SILENCE_SECONDS = 90
_ACCESS_OPTIONS = {
    "--token-file": f"The server's bearer token. Default: ${TOKEN_VARIABLE}.",
    "--ca-file": "The CA that signed the server's certificate.",
    "--cert-file": "A client certificate, if the server asks for one.",
    "--key-file": "The client certificate's key.",
}


def access_options(command: F) -> F:
    """Adds the options that `Remote` takes as keywords."""
    for name, text in reversed(_ACCESS_OPTIONS.items()):
        command = click.option(name, type=click.Path(path_type=Path), metavar="FILE", help=text)(command)
    return command


class Remote:
    """Follows no redirect and uses no proxy, so that the token goes only where it was told to."""

    def __init__(
        self,
        url: str,
        *,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
    ) -> None:
        self._address = _parse(url)
        self.url = self._address.geturl().rstrip("/")
        self._token = _token(token_file)
        self._ca_file, self._cert_file, self._key_file = ca_file, cert_file, key_file
        # The server's own certificate, to be trusted whatever host it names.
        self.pinned: Path | None = None
        # What a command that is shown to the user needs in order to reach the same server.
        files = zip(_ACCESS_OPTIONS, (token_file, ca_file, cert_file, key_file), strict=True)
        self.options = join(
            ["--server", self.url, *(word for name, file in files if file for word in (name, str(file)))]
        )
        if self._address.scheme != "https" and (ca_file or cert_file):
            raise InputError("--ca-file and --cert-file need a --server that starts with https://")

    def call(self, path: str, shape: type[T], *, body: object = None, **query: str) -> T:
        """The decoded reply. A body makes it a POST."""
        status, kind, data = self._exchange(f"{path}?{urlencode(query, errors='replace')}" if query else path, body)
        if status == 401:
            sent = "refuses the token" if self._token else "needs a token"
            raise InputError(f"{self.url} {sent}; give the right one with --token-file or {TOKEN_VARIABLE}")
        text = one_line(data[:2000].decode(errors="replace").strip())
        if status >= 400 and kind == "text/plain" and text != "404 page not found":
            raise TopocastError(text, status=status)
        try:
            if status == 200:
                return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            text = str(error)
        raise TopocastError(f"{self.url}{path} does not answer as topocast does ({status}, {quoted(text)})", status=502)

    def _exchange(self, target: str, body: object) -> tuple[int, str, bytes]:
        import ssl
        from contextlib import closing
        from http.client import HTTPException, IncompleteRead

        headers = {"Authorization": f"Bearer {self._token}".encode()} if self._token else {}
        data = None if body is None else msgspec.json.encode(body)
        try:
            with closing(self._connection()) as connection:
                target = self._address.path.rstrip("/") + target
                connection.request(
                    "POST" if data else "GET", target, data, headers | {"Content-Type": b"application/json"}
                )
                reply = connection.getresponse()
                content = reply.read(MAX_REPLY_BYTES + 1)
                if len(content) > MAX_REPLY_BYTES:
                    raise TopocastError(f"the reply of {self.url} is larger than {MAX_REPLY_BYTES >> 20} MiB")
                if reply.length:
                    raise IncompleteRead(content, reply.length)
                return reply.status, reply.headers.get_content_type(), content
        except ssl.SSLCertVerificationError as error:
            raise TopocastError(f"cannot trust {self.url}: {error.verify_message}; see --ca-file") from error
        except (OSError, HTTPException, UnicodeError) as error:
            cause = quoted(getattr(error, "strerror", None) or error)
            raise TopocastError(f"no answer from {self.url}: {cause}; check the scheme, host and port") from error

    def _connection(self) -> "HTTPConnection":
        import ssl
        from http.client import HTTPConnection, HTTPSConnection

        if self._address.scheme == "http":
            return HTTPConnection(self._address.netloc, timeout=_SILENCE_SECONDS)
        try:
            context = ssl.create_default_context(cafile=self.pinned or self._ca_file)
            if self.pinned:
                context.check_hostname = False
                context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            if self._cert_file:
                context.load_cert_chain(self._cert_file, self._key_file, password="")
        except OSError as error:
            files = ", ".join(str(file) for file in (self._ca_file, self._cert_file, self._key_file) if file)
            raise InputError(f"cannot load {files}: {error.strerror}; each must be an unencrypted PEM file") from error
        return HTTPSConnection(self._address.netloc, timeout=_SILENCE_SECONDS, context=context)


def _parse(url: str) -> SplitResult:
    if "@" in url:
        raise InputError(f"--server: leave the password out of the URL, and use --token-file or {TOKEN_VARIABLE}")
    try:
        address = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        plain = url.isascii() and len(url.split()) == 1
        if plain and address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address._replace(query="", fragment="")
    except ValueError:
        pass
    raise InputError(f"--server: {quoted(url)} is not a URL such as http://localhost:49021")


def _token(path: Path | None) -> str:
    with blamed_on("--token-file" if path else TOKEN_VARIABLE):
        text = decode_text(read_argument(path, 1 << 20), str(path)) if path else os.environ.get(TOKEN_VARIABLE, "")
        token = text.strip()
        if len(token.split()) > 1 or not token.isprintable() or (path and not token):
            raise InputError("must hold one token and nothing else")
    protect(token, configured=True)
    return token
