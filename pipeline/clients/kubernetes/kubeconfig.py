"""Chooses a context from kubeconfig files as kubectl does."""

import os
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.formats.encoding import decode_text
from pipeline.text import one_line

TLS_FILES = ("certificate-authority", "client-certificate", "client-key")


class Context(Struct, frozen=True):
    namespace: str
    # As the file has them, with absolute paths.
    cluster: dict[str, Any]
    user: dict[str, Any]


def read_context(paths: str) -> Context:
    """kubernetes-asyncio's own merging reads only UTF-8, and lets the last file choose the context."""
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
    paths: dict[str, Any] = {key: str(folder / entry[key]) for key in (*TLS_FILES, "tokenFile") if entry.get(key)}
    if (plugin := entry.get("exec")) and "/" in plugin["command"]:
        paths["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry | paths
