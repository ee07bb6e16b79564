"""Finds the API server and our identity: in-cluster, else `$KUBECONFIG`, else `~/.kube/config`."""

import binascii
import os
import ssl
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import anyio
from msgspec import Struct

from pipeline.clients.http.transport import proxy_for
from pipeline.clients.kubernetes.kubeconfig import Context, read_context
from pipeline.errors import UpstreamError
from pipeline.secrets import protect
from pipeline.text import one_line

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# An exec plugin may be waiting for a login that nobody will give.
LOAD_SECONDS = 60.0
TOKEN_FILE_SECONDS = 60.0


class Credentials(Struct):
    server: str
    server_name: str | None
    tls: ssl.SSLContext
    namespace: str
    proxy: str | None
    header: str
    token_file: Path | None
    read_at: float

    def route(self) -> str:
        """For messages, so without the proxy's password."""
        return f"{self.server} through the proxy {self.proxy.rpartition('@')[2]}" if self.proxy else self.server

    def authorization(self) -> str:
        if self.token_file and time.monotonic() > self.read_at + TOKEN_FILE_SECONDS:
            # The kubelet may be replacing the file, and the old token is still good.
            with suppress(OSError, ValueError):
                self.header, self.read_at = _bearer(self.token_file), time.monotonic()
        protect(self.header.partition(" ")[2])
        return self.header


async def load_credentials() -> Credentials:
    is_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and await anyio.Path(SERVICE_ACCOUNT / "token").exists()
    paths = os.environ.get("KUBECONFIG", "").strip() or "~/.kube/config"
    try:
        with anyio.fail_after(LOAD_SECONDS):
            return await anyio.to_thread.run_sync(_credentials, await _context(is_pod, paths), abandon_on_cancel=True)
    except UpstreamError:
        raise
    # The file is not checked against a schema, so a malformed one can raise anything.
    except Exception as error:
        source = f"the pod's service account in {SERVICE_ACCOUNT}" if is_pod else f"the kubeconfig {one_line(paths)}"
        raise UpstreamError(f"cannot use {source}: {_without_contents(error)}") from None


async def _context(is_pod: bool, paths: str) -> Context:
    if not is_pod:
        context = await anyio.to_thread.run_sync(read_context, paths, abandon_on_cancel=True)
        # Importing kubernetes-asyncio takes a quarter of a second, and a file that holds its secret needs no login.
        if not (context.user.get("exec") or context.user.get("auth-provider")):
            return context
    # In a thread, so that a server answers its probes meanwhile.
    await anyio.to_thread.run_sync(import_module, "kubernetes_asyncio")
    from pipeline.clients.kubernetes.login import logged_in, pod_context

    return await (anyio.to_thread.run_sync(pod_context, SERVICE_ACCOUNT) if is_pod else logged_in(context))


def _credentials(context: Context) -> Credentials:
    cluster, user = context.cluster, context.user
    namespace = os.environ.get("POD_NAMESPACE", "").strip() or context.namespace.strip() or "default"
    host = str(cluster["server"]).strip().rstrip("/")
    server = host if "://" in host else f"https://{host}"
    # As with kubectl, a kubeconfig's `proxy-url` holds whatever the environment says, also for loopback.
    if proxy := cluster.get("proxy-url") or proxy_for(server):
        protect(urlsplit(proxy).password or "")
        if not proxy.startswith(("http://", "https://")):
            raise ValueError("its proxy is not a URL such as http://host:3128; SOCKS is not supported")
    token_file = Path(user["tokenFile"]) if user.get("tokenFile") and not user.get("token") else None
    header = _bearer(token_file) if token_file else _header(user)
    name = cluster.get("tls-server-name") or None
    return Credentials(server, name, _tls(cluster, user), namespace, proxy, header, token_file, time.monotonic())


def _bearer(file: Path) -> str:
    if not (token := file.read_text().strip()):
        raise ValueError(f"{file} is empty")
    return f"Bearer {token}"


def _header(user: dict[str, Any]) -> str:
    if token := user.get("token"):
        return f"Bearer {str(token).strip()}"
    if "username" in user and "password" in user:
        return "Basic " + b64encode(f"{user['username']}:{user['password']}".encode()).decode()
    return ""


def _tls(cluster: dict[str, Any], user: dict[str, Any]) -> ssl.SSLContext:
    with TemporaryDirectory() as scratch:
        authority = _file(cluster, "certificate-authority", scratch)
        tls = ssl.create_default_context(cafile=authority)
        if certificate := _file(user, "client-certificate", scratch):
            tls.load_cert_chain(certificate, _file(user, "client-key", scratch), password=lambda: "")
    # Python 3.13 turns this on, and many clusters' own authorities do not meet it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _file(entry: dict[str, Any], key: str, scratch: str) -> Path | None:
    """TLS reads only files, so what is given inline is written to `scratch`."""
    if data := entry.get(f"{key}-data"):
        (file := Path(scratch, key)).write_bytes(b64decode(data))
        return file
    if entry.get(key) and not Path(entry[key]).exists():
        raise ValueError(f"its {key} does not exist: {entry[key]}")
    return Path(entry[key]) if entry.get(key) else None


def _without_contents(error: Exception) -> str:
    """Parsers quote the file in their errors, tokens and all."""
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1} is not valid YAML"
    if isinstance(error, TimeoutError):
        return f"its credentials did not load within {LOAD_SECONDS:g}s"
    if isinstance(error, ssl.SSLError | binascii.Error):
        return "a certificate or key in it is damaged or encrypted, or the two do not belong together"
    if isinstance(error, TypeError | AttributeError | KeyError | AssertionError):
        return "it is not a kubeconfig; check it with kubectl config view"
    return one_line(str(error).partition("{")[0][:300])
