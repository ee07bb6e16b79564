"""Finds the API server and our identity: in-cluster, else `$KUBECONFIG`, else `~/.kube/config`.

kubernetes-asyncio reads all of it. This module adds what the library leaves out, and keeps secrets out of its errors.
"""

import binascii
import json
import os
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import anyio
from msgspec import Struct

from pipeline.clients.http.urls import is_loopback
from pipeline.clients.kubernetes.library import library
from pipeline.errors import UpstreamError
from pipeline.reading.encoding import decode_text
from pipeline.secrets import protect
from pipeline.text import one_line

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# An exec plugin may be waiting for a login that nobody will give.
LOAD_SECONDS = 60.0


class Credentials(Struct, frozen=True):
    # The library's `Configuration`, which holds the token and reads a pod's again every minute.
    settings: Any
    tls: ssl.SSLContext
    namespace: str
    proxy: str | None

    @property
    def server(self) -> str:
        host: str = self.settings.host.strip().rstrip("/")
        return host if "://" in host else f"https://{host}"

    def authorization(self) -> str:
        if refresh := self.settings.refresh_api_key_hook:
            # The kubelet may be replacing the file, and the old token is still good.
            with suppress(Exception):
                refresh(self.settings)
        authorization: str = self.settings.api_key.get("BearerToken", "").strip()
        protect(authorization.partition(" ")[2])
        return authorization


async def load_credentials() -> Credentials:
    is_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and await anyio.Path(SERVICE_ACCOUNT / "token").exists()
    paths = os.environ.get("KUBECONFIG", "").strip() or "~/.kube/config"
    settings = library().configuration.Configuration()
    try:
        with anyio.fail_after(LOAD_SECONDS), ExitStack() as stack:
            if is_pod:
                namespace = await anyio.to_thread.run_sync(_load_in_cluster, settings)
            else:
                # TLS reads only files. Those made for inline keys go with this folder, so no kill leaves them behind.
                namespace = await _load_kubeconfig(settings, paths, stack.enter_context(TemporaryDirectory()))
            namespace = os.environ.get("POD_NAMESPACE", "").strip() or namespace.strip() or "default"
            return Credentials(settings, _tls(settings), namespace, settings.proxy or _proxy_for(settings.host))
    except UpstreamError:
        raise
    # The library checks little, so a malformed file can raise anything.
    except Exception as error:
        source = f"the pod's service account in {SERVICE_ACCOUNT}" if is_pod else f"the kubeconfig {one_line(paths)}"
        raise UpstreamError(f"cannot use {source}: {_without_contents(error)}") from None


def _load_in_cluster(settings: Any) -> str:
    files = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
    environ = {"KUBERNETES_SERVICE_PORT": "443", **os.environ}
    library().in_cluster.InClusterConfigLoader(*files, environ=environ).load_and_set(settings)
    return namespace.read_text() if (namespace := SERVICE_ACCOUNT / "namespace").exists() else ""


async def _load_kubeconfig(settings: Any, paths: str, scratch: str) -> str:
    module = library().kube_config
    config = await anyio.to_thread.run_sync(_merged, module, paths, scratch, abandon_on_cancel=True)
    loader = module.KubeConfigLoader(config, config_base_path=None, temp_file_path=scratch)
    context = loader.current_context["context"]
    cluster = config["clusters"].get_with_name(context["cluster"]).value["cluster"]
    if not cluster.get("server"):
        raise ValueError("its current context names no cluster that has a server")
    if user := config["users"].get_with_name(context.get("user"), safe=True):
        _prepare_user(user.value.get("user") or {}, cluster)
    # The library remembers the files that it wrote for inline keys, and those of an earlier load are gone.
    module._cleanup_temp_files()
    await loader.load_and_set(settings)
    return str(context.get("namespace") or "")


def _merged(module: Any, paths: str, scratch: str) -> Any:
    files = [file for path in paths.split(os.pathsep) if path and (file := Path(path).expanduser()).exists()]
    if not files:
        raise UpstreamError(
            f"cannot reach Kubernetes: this is not a pod with a service account, and {one_line(paths)} does not exist; "
            "set KUBECONFIG to a kubeconfig file"
        )
    # The library reads only UTF-8, and PowerShell saves UTF-16.
    copies = [Path(scratch, f"kubeconfig-{number}") for number in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        copy.write_text(decode_text(file.read_bytes(), str(file)).strip() or "{}")
    merger = module.KubeConfigMerger(os.pathsep.join(map(str, copies)))
    folders = {str(copy): file.absolute() for file, copy in zip(files, copies, strict=True)}
    for part in ("clusters", "users"):
        for entry in merger.config.value[part]:
            entry.path = str(folders[entry.path])
            if "/" in (plugin := (entry.value.get("user") or {}).get("exec") or {}).get("command", ""):
                plugin["command"] = str(Path(entry.path).parent / plugin["command"])
    # As with kubectl, the first file that names a context decides.
    contexts = (config.get("current-context") for config in merger.config_files.values())
    if not (current := next(filter(None, contexts), None)):
        raise ValueError("it has no current-context; choose one with kubectl config use-context")
    merger.config.value["current-context"] = current
    return merger.config


def _prepare_user(user: dict[str, Any], cluster: dict[str, Any]) -> None:
    if user.get("as"):
        raise ValueError(
            "it impersonates another user, which topocast does not support; use that user's own credentials"
        )
    if (plugin := user.get("exec")) and plugin.get("provideClusterInfo"):
        # The library sets this variable last and without the cluster, so the plugin is started through `env`.
        told = {key: value for key, value in cluster.items() if key not in ("extensions", "certificate-authority")}
        for extension in cluster.get("extensions") or ():
            if extension.get("name") == "client.authentication.k8s.io/exec":
                told["config"] = extension.get("extension")
        spec = {"interactive": False, "cluster": told}
        info = json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})
        plugin["args"] = [f"KUBERNETES_EXEC_INFO={info}", plugin["command"], *(plugin.get("args") or ())]
        plugin["command"] = "/usr/bin/env"


def _tls(settings: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turns this on, and many clusters' own authorities do not meet it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file, password=lambda: "")
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _proxy_for(server: str) -> str | None:
    """`HTTPS_PROXY` and `NO_PROXY`, read as kubectl reads them: never for loopback, and with networks in CIDR form."""
    from ipaddress import ip_address, ip_network
    from urllib.request import getproxies, proxy_bypass

    address, proxies = urlsplit(server if "://" in server else f"https://{server}"), getproxies()
    if is_loopback(address.geturl()) or proxy_bypass(address.netloc):
        return None
    for exception in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(address.hostname or "") in ip_network(exception.strip(), strict=False):
                return None
    return proxies.get(address.scheme)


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
