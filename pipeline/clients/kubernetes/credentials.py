"""Finds the API server and our identity: in-cluster, else `$KUBECONFIG`, else `~/.kube/config`."""

import base64
import binascii
import os
import ssl
from contextlib import ExitStack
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
    # The loader checks little, so a malformed file can raise anything.
    except Exception as error:
        raise UpstreamError(f"cannot use the kubeconfig {one_line(paths)}: {_without_contents(error)}") from None


def bearer(token_file: Path) -> str:
    return _protected(f"Bearer {token_file.read_text().strip()}")


def _in_cluster(host: str, token_file: Path) -> Credentials:
    # kubernetes-asyncio would read the same three files, at the price of 60 MB for its generated models.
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
    with ExitStack() as scratch:
        config = await anyio.to_thread.run_sync(_read_kubeconfig, paths, abandon_on_cancel=True)
        _prepare(config, scratch)
        loader, settings = await anyio.to_thread.run_sync(_loader, config, abandon_on_cancel=True)
        await loader.load_and_set(settings)
        tls = _tls(settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file, password=lambda: "")
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return Credentials(
        (settings.host if "://" in settings.host else f"https://{settings.host}").rstrip("/"),
        tls,
        _protected(settings.api_key.get("BearerToken", "").strip()),
        _own_namespace(loader.current_context["context"].get("namespace") or ""),
        settings.tls_server_name,
        settings.proxy,
    )


def _read_kubeconfig(paths: str) -> dict[str, Any]:
    files = [file for path in paths.split(os.pathsep) if path and (file := Path(path).expanduser()).exists()]
    if not files:
        raise UpstreamError(
            f"cannot reach Kubernetes: this is no pod with a service account, and {one_line(paths)} does not exist; "
            "set KUBECONFIG to a kubeconfig file"
        )
    config = _merged(files)
    if not config["current-context"]:
        raise ValueError("it has no current-context; choose one with kubectl config use-context")
    return config


def _prepare(config: dict[str, Any], scratch: ExitStack) -> None:
    """Put the context's inline keys into files that go with `scratch`.

    The library's own would lie in /tmp after a kill, and once a cleaner took them no credentials could be renewed.
    """

    def entry(part: str, name: object) -> dict[str, Any]:
        return next((found.get(part) or {} for found in config[f"{part}s"] if found["name"] == name), {})

    context = entry("context", config["current-context"])
    cluster, user = entry("cluster", context.get("cluster")), entry("user", context.get("user"))
    if user.get("as"):
        raise ValueError("its user impersonates another, which topocast cannot; give it that one's own credentials")
    for settings, key in ((cluster, "certificate-authority"), (user, "client-certificate"), (user, "client-key")):
        if data := settings.pop(f"{key}-data", None):
            file = scratch.enter_context(NamedTemporaryFile(buffering=0))  # noqa: SIM115
            file.write(base64.b64decode(data))
            settings[key] = file.name


def _loader(config: dict[str, Any]) -> tuple[Any, Any]:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    return KubeConfigLoader(config), Configuration()


def _merged(files: list[Path]) -> dict[str, Any]:
    """As with kubectl, the first file to give a value decides. The library would take the last one's context."""
    context, lists = None, dict[str, dict[str, Any]](clusters={}, contexts={}, users={})
    for file in files:
        config = yaml.safe_load(decode_text(file.read_bytes(), str(file))) or {}
        context = context or config.get("current-context")
        for part, entries in lists.items():
            for entry in config.get(part) or ():
                settings = entry.get(part.removesuffix("s")) or {}
                settings.update({key: str(file.parent / settings[key]) for key in _PATH_KEYS if settings.get(key)})
                if "/" in (plugin := settings.get("exec") or {}).get("command", ""):
                    plugin["command"] = str(file.absolute().parent / plugin["command"])
                entries.setdefault(entry["name"], entry)
    return {"current-context": context} | {part: list(entries.values()) for part, entries in lists.items()}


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
