"""Finds the API server and our identity: in-cluster, else `$KUBECONFIG`, else `~/.kube/config`.

kubernetes-asyncio is slow to import, so only functions import it: a command that reaches no cluster never does.
"""

import binascii
import os
import ssl
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio
from msgspec import Struct

from pipeline.clients.http.transport import proxy_for
from pipeline.clients.kubernetes.kubeconfig import load_context, read_context
from pipeline.errors import UpstreamError
from pipeline.secrets import protect
from pipeline.text import one_line

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# An exec plugin may be waiting for a login that nobody will give.
LOAD_SECONDS = 60.0


class Credentials(Struct, frozen=True):
    # Holds the token, and reads a pod's again every minute.
    settings: "Configuration"
    server: str
    tls: ssl.SSLContext
    namespace: str
    proxy: str | None

    def route(self) -> str:
        """For messages, so without the proxy's password."""
        return f"{self.server} through the proxy {self.proxy.rpartition('@')[2]}" if self.proxy else self.server

    def authorization(self) -> str:
        # The library declares a coroutine, but the hook that it gives a pod is a plain function.
        refresh: Any = self.settings.refresh_api_key_hook
        if refresh:
            # The kubelet may be replacing the file, and the old token is still good.
            with suppress(Exception):
                refresh(self.settings)
        authorization: str = self.settings.api_key.get("BearerToken", "").strip()
        protect(authorization.partition(" ")[2])
        return authorization


async def load_credentials() -> Credentials:
    is_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and await anyio.Path(SERVICE_ACCOUNT / "token").exists()
    paths = os.environ.get("KUBECONFIG", "").strip() or "~/.kube/config"
    try:
        with anyio.fail_after(LOAD_SECONDS):
            return await (anyio.to_thread.run_sync(_of_pod) if is_pod else _of_kubeconfig(paths))
    except UpstreamError:
        raise
    # The library checks little, so a malformed file can raise anything.
    except Exception as error:
        source = f"the pod's service account in {SERVICE_ACCOUNT}" if is_pod else f"the kubeconfig {one_line(paths)}"
        raise UpstreamError(f"cannot use {source}: {_without_contents(error)}") from None


def _of_pod() -> Credentials:
    from kubernetes_asyncio.config import load_incluster_config

    load_incluster_config(
        settings := _blank_settings(),
        token_filename=str(SERVICE_ACCOUNT / "token"),
        cert_filename=str(SERVICE_ACCOUNT / "ca.crt"),
        environ={"KUBERNETES_SERVICE_PORT": "443", **os.environ},
    )
    return _completed(settings, file.read_text() if (file := SERVICE_ACCOUNT / "namespace").exists() else "")


async def _of_kubeconfig(paths: str) -> Credentials:
    context = await anyio.to_thread.run_sync(read_context, paths, abandon_on_cancel=True)
    # In a thread, so that a server answers its probes during the import.
    settings = await anyio.to_thread.run_sync(_blank_settings)
    with TemporaryDirectory() as scratch:
        await load_context(context, settings, Path(scratch))
        return _completed(settings, context.namespace)


def _blank_settings() -> "Configuration":
    from kubernetes_asyncio.client import Configuration

    return Configuration()


def _completed(settings: "Configuration", namespace: str) -> Credentials:
    namespace = os.environ.get("POD_NAMESPACE", "").strip() or namespace.strip() or "default"
    host = str(settings.host).strip().rstrip("/")
    server = host if "://" in host else f"https://{host}"
    # As with kubectl, a kubeconfig's `proxy-url` holds whatever the environment says, also for loopback.
    if proxy := settings.proxy or proxy_for(server):
        protect(urlsplit(proxy).password or "")
        if not proxy.startswith(("http://", "https://")):
            raise ValueError("its proxy is not a URL such as http://host:3128; SOCKS is not supported")
    return Credentials(settings, server, _tls(settings), namespace, proxy)


def _tls(settings: "Configuration") -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turns this on, and many clusters' own authorities do not meet it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file, password=lambda: "")
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _without_contents(error: Exception) -> str:
    """The parser and the library quote the file in their errors, tokens and all."""
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1} is not valid YAML"
    if isinstance(error, TimeoutError):
        return f"its credentials did not load within {LOAD_SECONDS:g}s"
    if isinstance(error, ssl.SSLError | binascii.Error):
        return "a certificate or key in it is damaged or encrypted, or the two do not belong together"
    if isinstance(error, TypeError | AttributeError | KeyError | AssertionError):
        return "it is not a kubeconfig; check it with kubectl config view"
    return one_line(str(error).partition("{")[0][:300])
