"""Has kubernetes-asyncio log in, with a pod's service account, an exec plugin or an auth-provider."""

import json
import os
import sys
from base64 import b64encode
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config_from_dict
from kubernetes_asyncio.config.exec_provider import ExecProvider
from kubernetes_asyncio.config.kube_config import ConfigNode
from msgspec.structs import replace

from pipeline.clients.kubernetes.kubeconfig import TLS_FILES, Context


def pod_context(account: Path) -> Context:
    token = str(account / "token")
    load_incluster_config(
        settings := Configuration(),
        token_filename=token,
        cert_filename=str(account / "ca.crt"),
        environ={"KUBERNETES_SERVICE_PORT": "443", **os.environ},
    )
    namespace = file.read_text() if (file := account / "namespace").exists() else ""
    return Context(
        namespace, {"server": settings.host, "certificate-authority": settings.ssl_ca_cert}, {"tokenFile": token}
    )


async def logged_in(context: Context) -> Context:
    """With a token or a certificate in its user, where the file only says how to get one."""
    if provider := context.user.get("auth-provider"):
        given = {"token": await _from_provider(provider, context.cluster["server"])}
    else:
        given = await _from_plugin(context.user["exec"], context.cluster)
    return replace(context, user=context.user | given)


async def _from_provider(provider: dict[str, Any], server: str) -> str:
    config = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": {"server": server}}],
        "users": [{"name": "chosen", "user": {"auth-provider": provider}}],
    }
    await load_kube_config_from_dict(config, client_configuration=(settings := Configuration()))
    return str(settings.api_key.get("BearerToken", "")).removeprefix("Bearer ")


async def _from_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> dict[str, str]:
    """What an exec plugin answers, as the keys of a kubeconfig's user."""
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
        "client-certificate-data": b64encode(status["clientCertificateData"].encode()).decode(),
        "client-key-data": b64encode(status["clientKeyData"].encode()).decode(),
    }


def _exec_info(version: str, cluster: dict[str, Any]) -> str:
    told = {key: value for key, value in cluster.items() if key not in ("extensions", *TLS_FILES)}
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            told["config"] = extension.get("extension")
    spec = {"interactive": sys.stdout.isatty(), "cluster": told}
    return json.dumps({"apiVersion": version, "kind": "ExecCredential", "spec": spec})
