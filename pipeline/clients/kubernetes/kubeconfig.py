"""Chooses a context from kubeconfig files as kubectl does, and has kubernetes-asyncio load it."""

import json
import os
from base64 import b64decode
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.formats.encoding import decode_text
from pipeline.text import one_line

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

_TLS_FILES = ("certificate-authority", "client-certificate", "client-key")


class Context(Struct, frozen=True):
    namespace: str
    # As the file has them, with absolute paths.
    cluster: dict[str, Any]
    user: dict[str, Any]


def read_context(paths: str) -> Context:
    """The library's own merging reads only UTF-8, and lets the last file choose the context."""
    files = [file for path in paths.split(os.pathsep) if path and (file := Path(path).expanduser()).exists()]
    if not files:
        raise UpstreamError(
            f"cannot reach Kubernetes: this is not a pod with a service account, and {one_line(paths)} does not exist; "
            "set KUBECONFIG to a kubeconfig file"
        )
    configs = {file: yaml.safe_load(decode_text(file.read_bytes(), str(file))) or {} for file in files}
    if not (current := next(filter(None, (config.get("current-context") for config in configs.values())), None)):
        raise ValueError("it has no current-context; choose one with kubectl config use-context")
    context = _first(configs, "context", current)
    cluster, user = _first(configs, "cluster", context.get("cluster")), _first(configs, "user", context.get("user"))
    if not cluster.get("server"):
        raise ValueError("its current context names no cluster that has a server")
    if user.get("as"):
        raise ValueError(
            "it impersonates another user, which topocast does not support; use that user's own credentials"
        )
    return Context(str(context.get("namespace") or ""), cluster, user)


def _first(configs: dict[Path, Any], kind: str, name: str | None) -> dict[str, Any]:
    for file, config in configs.items():
        for entry in config.get(f"{kind}s") or ():
            if entry["name"] == name:
                return _anchored(entry[kind] or {}, file.absolute().parent)
    return {}


def _anchored(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths are relative to the file that gives them."""
    paths: dict[str, Any] = {key: str(folder / entry[key]) for key in (*_TLS_FILES, "tokenFile") if entry.get(key)}
    if (plugin := entry.get("exec")) and "/" in plugin["command"]:
        paths["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry | paths


async def load_context(context: Context, settings: "Configuration", scratch: Path) -> None:
    """TLS reads only files, so inline keys are written to `scratch`."""
    from kubernetes_asyncio.config import load_kube_config_from_dict

    cluster, user = dict(context.cluster), dict(context.user)
    # The library would write these itself, but it keeps them until exit, so a kill would leave keys behind.
    inline = [(entry, key) for entry in (cluster, user) for key in _TLS_FILES if f"{key}-data" in entry]
    for entry, key in inline:
        if data := entry.pop(f"{key}-data"):
            entry[key] = _saved(scratch / key, b64decode(data))
    if plugin := user.pop("exec", None):
        user |= await _from_plugin(plugin, context.cluster, scratch)
    config = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": cluster}],
        "users": [{"name": "chosen", "user": user}],
    }
    await load_kube_config_from_dict(config, client_configuration=settings)


async def _from_plugin(plugin: dict[str, Any], cluster: dict[str, Any], scratch: Path) -> dict[str, str]:
    """What an exec plugin answers, as the keys of a kubeconfig's user."""
    from kubernetes_asyncio.config.exec_provider import ExecProvider
    from kubernetes_asyncio.config.kube_config import ConfigNode

    if plugin.get("provideClusterInfo"):
        # The library sets this variable last and without the cluster, so the plugin is started through `env`.
        told = f"KUBERNETES_EXEC_INFO={_exec_info(plugin['apiVersion'], cluster)}"
        plugin = plugin | {"command": "/usr/bin/env", "args": [told, plugin["command"], *(plugin.get("args") or ())]}
    status = await ExecProvider(ConfigNode("exec", plugin)).run()
    if token := status.get("token"):
        return {"token": token}
    if not (status.get("clientCertificateData") and status.get("clientKeyData")):
        raise ValueError("its exec plugin gave neither a token nor a certificate with its key")
    return {
        "client-certificate": _saved(scratch / "client-certificate", status["clientCertificateData"].encode()),
        "client-key": _saved(scratch / "client-key", status["clientKeyData"].encode()),
    }


def _exec_info(version: str, cluster: dict[str, Any]) -> str:
    told = {key: value for key, value in cluster.items() if key not in ("extensions", "certificate-authority")}
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            told["config"] = extension.get("extension")
    spec = {"interactive": False, "cluster": told}
    return json.dumps({"apiVersion": version, "kind": "ExecCredential", "spec": spec})


def _saved(file: Path, content: bytes) -> str:
    file.write_bytes(content)
    return str(file)
