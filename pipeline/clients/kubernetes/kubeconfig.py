"""Chooses a context from kubeconfig files as kubectl does, and logs its user in."""

import json
import os
import sys
from base64 import b64encode
from importlib import import_module
from pathlib import Path
from typing import Any

import anyio
import msgspec
import yaml
from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import UpstreamError
from pipeline.formats.encoding import decode_text
from pipeline.text import one_line

_TLS_FILES = ("certificate-authority", "client-certificate", "client-key")


class Context(Struct, frozen=True):
    namespace: str
    # As the file has them, with absolute paths.
    cluster: dict[str, Any]
    user: dict[str, Any]


class _Login(Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(Struct, frozen=True):
    status: _Login


def read_context(paths: str) -> Context:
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


async def logged_in(context: Context) -> Context:
    """With a token or a certificate in its user, where the file only says how to get one."""
    if provider := context.user.get("auth-provider"):
        return replace(
            context, user=context.user | {"token": await _from_provider(provider, context.cluster["server"])}
        )
    if plugin := context.user.get("exec"):
        return replace(context, user=context.user | await _from_plugin(plugin, context.cluster))
    return context


async def _from_provider(provider: dict[str, Any], server: str) -> str:
    """Nothing else needs kubernetes-asyncio, whose import takes longer than most commands do."""
    # In a thread, so that a server answers its probes meanwhile.
    await anyio.to_thread.run_sync(import_module, "kubernetes_asyncio")
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    config = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": {"server": server}}],
        "users": [{"name": "chosen", "user": {"auth-provider": provider}}],
    }
    await load_kube_config_from_dict(config, client_configuration=(settings := Configuration()))
    return str(settings.api_key.get("BearerToken", "")).removeprefix("Bearer ")


async def _from_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> dict[str, str]:
    """What an exec plugin answers, as the keys of a kubeconfig's user. It keeps our terminal, to ask for a password."""
    env = os.environ | {one["name"]: one["value"] for one in plugin.get("env") or ()}
    env["KUBERNETES_EXEC_INFO"] = _exec_info(plugin, cluster)
    done = await anyio.run_process([plugin["command"], *(plugin.get("args") or ())], env=env, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-200:]
        raise ValueError(f"its exec plugin {plugin['command']} ended with exit code {done.returncode}: {said}")
    try:
        login = msgspec.json.decode(done.stdout, type=_ExecCredential).status
    except msgspec.DecodeError as error:
        raise ValueError(f"its exec plugin {plugin['command']} printed no ExecCredential: {error}") from None
    if login.token:
        return {"token": login.token}
    if not (login.client_certificate_data and login.client_key_data):
        raise ValueError("its exec plugin gave neither a token nor a certificate with its key")
    return {
        "client-certificate-data": b64encode(login.client_certificate_data.encode()).decode(),
        "client-key-data": b64encode(login.client_key_data.encode()).decode(),
    }


def _exec_info(plugin: dict[str, Any], cluster: dict[str, Any]) -> str:
    spec: dict[str, Any] = {"interactive": sys.stdout.isatty()}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: one for key, one in cluster.items() if key not in ("extensions", *_TLS_FILES)}
        for extension in cluster.get("extensions") or ():
            if extension.get("name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = extension.get("extension")
    return json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})
