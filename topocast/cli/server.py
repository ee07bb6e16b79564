"""The options of the commands that talk to a running server, which by default is the one of the default config."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.errors import InputError
from topocast.cli.common import config_option, reported_errors
from topocast.cli.remote import Remote, access_options

if TYPE_CHECKING:
    from topocast.config.settings import Listener

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, passes the command a `remote`, and reports its errors."""

    @click.option("--server", metavar="URL", help="The running topocast. Default: the one that the config describes.")
    @config_option
    @access_options
    @wraps(command)
    def with_remote(server: str | None, config_path: Path | None, **options: Any) -> None:
        if server is not None and config_path:
            raise click.UsageError("give only one of --server URL and -c FILE")
        access = {name: options.pop(name) for name in ("token_file", "ca_file", "cert_file", "key_file")}
        with reported_errors():
            remote = remote_of(config_path, access) if server is None else Remote(server, **access)
            command(remote=remote, **options)

    return with_remote


def _first_readable(folder: Path, *names: str) -> Path | None:
    """Or else the first, so that the error names it."""
    files = [folder / name for name in names if name]
    return next((file for file in files if os.access(file, os.R_OK)), files[0] if files else None)


def _listener_in(path: Path | None) -> "Listener":
    """Reads only the keys of the listener, so that it works while the rest of the config is refused."""
    from pipeline.clients.files import name_of, read_argument
    from pipeline.formats.documents import MAX_DOCUMENT_BYTES, load_document
    from pipeline.formats.params import convert
    from topocast.config.settings import Listener

    try:
        document = load_document(read_argument(path, MAX_DOCUMENT_BYTES), name_of(path)) if path else None
        keys = {key: value for key, value in dict(document or {}).items() if key.lower() in ("http", "ssl")}
        return convert(keys, Listener)
    except (InputError, TypeError, ValueError) as error:
        raise InputError(f"cannot find the server from the config: {error}; name it with --server URL") from error


def remote_of(given: Path | None, access: dict[str, Path | None]) -> Remote:
    from shlex import join

    from pipeline.clients.files import name_of
    from topocast.cli.remote import TOKEN_VARIABLE
    from topocast.config.loading import DEFAULT_PATHS
    from topocast.config.settings import is_loopback

    path = given or next((path for path in DEFAULT_PATHS if path.exists()), None)
    listener = _listener_in(path)
    http, ssl, folder = listener.http, listener.ssl, Path(name_of(path)).parent if path else Path()
    if http.ssl and ssl.require_client_cert and not access["cert_file"]:
        access = access | {"cert_file": folder / ssl.cert, "key_file": folder / ssl.key}
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(http.host, http.host)
    # With no token set, a local user is known without one, and the read token would only limit an operator.
    is_known = not http.token_file and (is_loopback(host) or access["cert_file"])
    if not (is_known or access["token_file"] or os.environ.get(TOKEN_VARIABLE)):
        access = access | {"token_file": _first_readable(folder, http.token_file, http.read_token_file)}
    url = f"{'https' if http.ssl else 'http'}://{f'[{host}]' if ':' in host else host}:{http.port}"
    remote = Remote(url, **access)
    remote.pinned = folder / ssl.cert if http.ssl and not access["ca_file"] else None
    remote.options = join(["-c", str(given)]) if given else ""
    return remote
