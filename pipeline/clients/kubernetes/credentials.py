"""Finds the API server and our identity: in-cluster, else `$KUBECONFIG`, else `~/.kube/config`."""

import base64
import binascii
import os
import ssl
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import anyio
import yaml
from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.reading.encoding import decode_text
from pipeline.secrets import protect
from pipeline.text import one_line

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# An exec plugin may be waiting for a login that nobody will give.
LOAD_SECONDS = 60.0
# A kubeconfig's paths count from its own folder.
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Only these are worth kubernetes-asyncio's 60 MB of generated models.
_LOGIN_KEYS = ("exec", "auth-provider", "username", "password")

_Entry = dict[str, Any]


class Credentials(Struct, frozen=True):
    server: str
    tls: ssl.SSLContext
    authorization: str
    namespace: str
    server_name: str | None = None
    proxy: str | None = None
    # The kubelet replaces this file's token well before it expires.
    token_file: Path | None = None


async def load_credentials() -> Credentials:
    host, token_file = os.environ.get("KUBERNETES_SERVICE_HOST"), SERVICE_ACCOUNT / "token"
    if host and await anyio.Path(token_file).exists():
        try:
            return await anyio.to_thread.run_sync(_in_cluster, host, token_file)
        except (OSError, ValueError) as error:
            raise UpstreamError(f"cannot read the pod's service account in {SERVICE_ACCOUNT}: {error}") from error
    paths = os.environ.get("KUBECONFIG", "").strip() or "~/.kube/config"
    try:
        with anyio.fail_after(LOAD_SECONDS):
            return await _from_kubeconfig(paths)
    except UpstreamError:
        raise
    # Little is checked, so a malformed file can raise anything.
    except Exception as error:
        raise UpstreamError(f"cannot use the kubeconfig {one_line(paths)}: {_without_contents(error)}") from None


def bearer(token_file: Path) -> str:
    return _protected(f"Bearer {token_file.read_text().strip()}")


def _in_cluster(host: str, token_file: Path) -> Credentials:
    address = f"[{host}]" if ":" in host else host
    namespace = SERVICE_ACCOUNT / "namespace"
    return Credentials(
        f"https://{address}:{os.environ.get('KUBERNETES_SERVICE_PORT') or 443}",
        _tls(str(SERVICE_ACCOUNT / "ca.crt")),
        bearer(token_file),
        _own_namespace(namespace.read_text() if namespace.exists() else ""),
        token_file=token_file,
    )


async def _from_kubeconfig(paths: str) -> Credentials:
    context, cluster, user = await anyio.to_thread.run_sync(_read_kubeconfig, paths, abandon_on_cancel=True)
    token_file = None
    if login := {key: user[key] for key in _LOGIN_KEYS if user.get(key)}:
        authorization, certificate = await _log_in(login)
        user = certificate or user
    elif user.get("tokenFile"):
        authorization = bearer(token_file := Path(user["tokenFile"]))
    else:
        authorization = f"Bearer {user['token']}".strip() if user.get("token") else ""
    with ExitStack() as scratch:
        tls = _tls(_file_of(cluster, "certificate-authority", scratch))
        if chain := _file_of(user, "client-certificate", scratch):
            tls.load_cert_chain(chain, _file_of(user, "client-key", scratch), password=lambda: "")
    if cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    server = cluster["server"].strip().rstrip("/")
    return Credentials(
        server if "://" in server else f"https://{server}",
        tls,
        _protected(authorization),
        _own_namespace(context.get("namespace") or ""),
        cluster.get("tls-server-name") or None,
        cluster.get("proxy-url") or None,
        token_file,
    )


def _read_kubeconfig(paths: str) -> tuple[_Entry, _Entry, _Entry]:
    """The current context, its cluster and its user."""
    files = [file for path in paths.split(os.pathsep) if path and (file := Path(path).expanduser()).exists()]
    if not files:
        raise UpstreamError(
            f"cannot reach Kubernetes: this is no pod with a service account, and {one_line(paths)} does not exist; "
            "set KUBECONFIG to a kubeconfig file"
        )
    current, parts = _merged(files)
    if not (context := parts["contexts"].get(current)):
        raise ValueError("it has no current-context that it defines; choose one with kubectl config use-context")
    cluster, user = (parts[f"{part}s"].get(context.get(part), {}) for part in ("cluster", "user"))
    if not cluster.get("server"):
        raise ValueError("its current context names no cluster that has a server")
    if user.get("as"):
        raise ValueError("its user impersonates another, which topocast cannot; give it that one's own credentials")
    return context, cluster, user


async def _log_in(login: _Entry) -> tuple[str, _Entry]:
    """The Authorization header, or the client certificate, that a plugin, an auth provider or a password gives."""
    library = await anyio.to_thread.run_sync(import_module, "kubernetes_asyncio", abandon_on_cancel=True)
    # Its loader wants a whole kubeconfig.
    parts = {"context": {"cluster": "c", "user": "c"}, "cluster": {"server": "unused"}, "user": login}
    config = {"current-context": "c"} | {f"{part}s": [{"name": "c", part: entry}] for part, entry in parts.items()}
    settings = library.client.Configuration()
    await library.config.kube_config.KubeConfigLoader(config).load_and_set(settings)
    certificate = {"client-certificate": settings.cert_file, "client-key": settings.key_file}
    return settings.api_key.get("BearerToken", "").strip(), certificate if settings.cert_file else {}


def _file_of(entry: _Entry, key: str, scratch: ExitStack) -> str | None:
    """TLS reads only files. One made for an inline key goes with `scratch`, so that no kill leaves it in /tmp."""
    if data := entry.get(f"{key}-data"):
        file = scratch.enter_context(NamedTemporaryFile(buffering=0))  # noqa: SIM115
        file.write(base64.b64decode(data))
        return file.name
    if (path := entry.get(key)) and not Path(path).is_file():
        raise ValueError(f"its {key} {path} does not exist")
    return path or None


def _merged(files: list[Path]) -> tuple[Any, dict[str, dict[Any, _Entry]]]:
    """The current context's name, and all entries by name. As with kubectl, the first file to give one decides."""
    current, parts = None, dict[str, dict[Any, _Entry]](clusters={}, contexts={}, users={})
    for file in files:
        config = yaml.safe_load(decode_text(file.read_bytes(), str(file))) or {}
        current = current or config.get("current-context")
        for part, entries in parts.items():
            for named in config.get(part) or ():
                entry = named.get(part.removesuffix("s")) or {}
                entry.update({key: str(file.parent / entry[key]) for key in _PATH_KEYS if entry.get(key)})
                if "/" in (plugin := entry.get("exec") or {}).get("command", ""):
                    plugin["command"] = str(file.absolute().parent / plugin["command"])
                entries.setdefault(named["name"], entry)
    return current, parts


def _tls(authority: str | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=authority)
    # Python 3.13 turns this on, and many clusters' own authorities do not meet it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def _own_namespace(found: str) -> str:
    return os.environ.get("POD_NAMESPACE", "").strip() or found.strip() or "default"


def _protected(authorization: str) -> str:
    protect(authorization.partition(" ")[2])
    return authorization


def _without_contents(error: Exception) -> str:
    """The parser quotes the file in its errors, tokens and all."""
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1} is not valid YAML"
    if isinstance(error, TimeoutError):
        return f"its credentials did not load within {LOAD_SECONDS:g}s"
    if isinstance(error, ssl.SSLError | binascii.Error):
        return "a certificate or key in it is damaged or encrypted, or the two are no pair"
    if isinstance(error, TypeError | AttributeError | KeyError | AssertionError):
        return "it is no kubeconfig; check it with kubectl config view"
    return one_line(str(error)[:300])
