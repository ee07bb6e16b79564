import base64
import json
import shutil
import tempfile
from contextlib import nullcontext

import pytest

from pipeline.clients.kubernetes import credentials
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import NODES, KubeError, Resource, Stored
from pipeline.errors import InputError, TopocastError
from tests.support.kube import write_kubeconfig

LOOPBACK = {"server": "https://127.0.0.1:9"}


def encoded(data):
    return base64.b64encode(data).decode()


def with_user(user):
    return (
        f"current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: a}}}}]\n"
        f"clusters: [{{name: c, cluster: {json.dumps(LOOPBACK)}}}]\nusers: [{{name: a, user: {json.dumps(user)}}}]\n"
    )


async def node_name(clients, name="a"):
    client = await kube_client(clients)
    return (await client.request("get", NODES, name, into=Stored)).metadata.name


async def test_a_pod_uses_its_service_account_and_picks_up_a_rotated_token(cluster, clients, tmp_path, monkeypatch):
    cluster.create_node("a")
    shutil.copy(cluster.plane.certificate, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text("fabric\n")
    (tmp_path / "token").write_text("an-expired-token")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.plane.port))
    with pytest.raises(KubeError, match="HTTP 401"):
        await node_name(clients)
    (tmp_path / "token").write_text(cluster.plane.tokens[cluster.user] + "\n")
    assert await node_name(clients) == "a"
    assert (await kube_client(clients)).namespace == "fabric"


async def test_a_kubeconfigs_token_file_is_read_again_on_401(cluster, clients, tmp_path, monkeypatch):
    cluster.create_node("a")
    server = {"server": cluster.url, "certificate-authority": str(cluster.plane.certificate)}
    (tmp_path / "token").write_text("an-expired-token")
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", server, {"tokenFile": "token"})))
    await kube_client(clients)
    (tmp_path / "token").write_text(cluster.plane.tokens[cluster.user] + "\n")
    assert await node_name(clients) == "a"


async def test_a_kubeconfig_from_windows_with_an_exec_plugin(cluster, clients, tmp_path, monkeypatch, fake_command):
    cluster.create_node("a")
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.plane.tokens[cluster.user]}}
    fake_command("cloud-login", f"echo '{json.dumps(answer)}'")
    authority = encoded(cluster.plane.certificate.read_bytes())
    server, user = {"server": cluster.url, "certificate-authority-data": authority}, {"command": "cloud-login"}
    file = write_kubeconfig(tmp_path / "config", server, {"exec": user | {"apiVersion": version}})
    file.write_text(file.read_text() + "\r\n", encoding="utf-16")
    monkeypatch.setenv("KUBECONFIG", str(file))
    assert await node_name(clients) == "a"


@pytest.mark.parametrize("form", ["inline", "files", "plugin"])
async def test_a_client_certificate_works_and_can_be_renewed(cluster, clients, tmp_path, monkeypatch, form):
    cluster.create_node("a")
    certificate, key = cluster.plane.client_certificate(cluster.user)
    version = "client.authentication.k8s.io/v1"
    status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    files = {"user.crt": certificate, "user.key": key, "login": f"#!/bin/sh\ncat <<'END'\n{answer}\nEND\n".encode()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "login").chmod(0o700)
    user = {
        "inline": {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
        "files": {"client-certificate": "user.crt", "client-key": "user.key"},
        "plugin": {"exec": {"apiVersion": version, "command": "./login", "args": None, "env": None}},
    }[form]
    server = {"server": cluster.url, "certificate-authority-data": encoded(cluster.plane.certificate.read_bytes())}
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", server, user)))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    assert await node_name(clients) == "a"
    client = await kube_client(clients)
    await client.renew(client.address("/", {})[0])
    assert await node_name(clients) == "a"
    assert not list(scratch.iterdir())


async def test_429_is_sat_out_unless_the_request_is_unpaced(cluster, proxy, clients):
    cluster.create_node("a")
    client = await kube_client(clients)
    proxy.faults["patch"] = [429]
    assert (await client.request("patch", NODES, "a", into=Stored, body={})).metadata.name == "a"
    proxy.faults["patch"] = [429]
    with pytest.raises(KubeError, match="HTTP 429"):
        await client.request("patch", NODES, "a", into=Stored, body={}, paced=False)
    assert proxy.seen == ["patch"] * 3


async def test_a_missing_crd_is_named(cluster, clients):
    client = await kube_client(clients)
    with pytest.raises(KubeError, match=r"cannot list widgets\.example\.com.*install the CRD widgets\.example\.com"):
        await client.request("list", Resource("example.com/v1", "widgets", "Widget"), into=Stored)


@pytest.mark.parametrize("name", ["..", "a/status", "a%2Fstatus"])
def test_a_name_never_adds_a_path_segment(name):
    with pytest.raises(InputError):
        NODES.path(name)


async def test_the_first_kubeconfig_chooses_the_context_and_namespace(tmp_path, monkeypatch):
    first = write_kubeconfig(tmp_path / "first", LOOPBACK, namespace="mine")
    (tmp_path / "second").write_text("current-context: other\n")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path / 'absent'}:{tmp_path / 'second'}")
    assert (await credentials.load_credentials()).namespace == "mine"
    monkeypatch.setenv("POD_NAMESPACE", "given")
    assert (await credentials.load_credentials()).namespace == "given"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "set KUBECONFIG"),
        ("just words", "not a kubeconfig"),
        ("users: [{name: a, user: {token: hunter22}\n", "not valid YAML"),
        ("users: [{name: a, user: {token: hunter22}}]\n", "no current-context"),
        (
            "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: a}}]\n"
            "users: [{name: a, token: hunter22}]\n",
            "cannot use the kubeconfig",
        ),
        (with_user({"token": "hunter22", "as": "someone"}), "impersonates"),
        (with_user({"client-certificate-data": "hunter22", "client-key-data": "hunter22"}), "damaged"),
        (with_user({"client-certificate": "absent.crt"}), "does not exist.*absent.crt"),
        (with_user({"exec": {"apiVersion": "v1", "command": "no-such-login"}}), "no-such-login"),
        (with_user({"exec": {"apiVersion": "v1", "command": "false"}}), "process returned 1"),
        (with_user({"exec": {"apiVersion": "v1", "command": "echo", "args": ["hunter22"]}}), "failed to decode"),
    ],
)
async def test_a_bad_kubeconfig_is_explained_without_its_secrets(tmp_path, monkeypatch, text, expected):
    if text is not None:
        (tmp_path / "config").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(TopocastError, match=expected) as raised:
        await credentials.load_credentials()
    assert "hunter22" not in str(raised.value)
    assert raised.value.status == 502


async def test_an_exec_plugin_that_asks_is_told_the_cluster(tmp_path, monkeypatch, fake_command):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "from-the-plugin"}})
    fake_command("login", f"echo \"$KUBERNETES_EXEC_INFO\" >{tmp_path}/told; echo '{answer}'")
    (tmp_path / "config").write_text(
        with_user({"exec": {"apiVersion": version, "command": "login", "provideClusterInfo": True}})
    )
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    assert (await credentials.load_credentials()).authorization() == "Bearer from-the-plugin"
    assert json.loads((tmp_path / "told").read_text())["spec"]["cluster"] == LOOPBACK


@pytest.mark.parametrize(
    ("server", "exceptions", "is_proxied"),
    [
        ("https://api.example.com", "", True),
        ("https://api.example.com:6443", ".example.com", False),
        ("https://192.0.2.1", "localhost, 192.0.2.0/24", False),
        ("https://127.0.0.1:9", "", False),
    ],
)
async def test_the_proxy_variables_apply_as_for_kubectl(tmp_path, monkeypatch, server, exceptions, is_proxied):
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", {"server": server})))
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", exceptions)
    assert (await credentials.load_credentials()).proxy == ("http://127.0.0.1:9" if is_proxied else None)


async def test_a_token_file_is_read_again_after_a_minute_and_an_empty_one_is_sat_out(tmp_path, monkeypatch):
    token = tmp_path / "token"
    token.write_text("the-first-token\n")
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", LOOPBACK, {"tokenFile": "token"})))
    loaded = await credentials.load_credentials()
    token.write_text("the-second-token\n")
    assert loaded.authorization() == "Bearer the-first-token"
    monkeypatch.setattr(credentials, "TOKEN_FILE_SECONDS", -1)
    assert loaded.authorization() == "Bearer the-second-token"
    token.write_text("")
    assert loaded.authorization() == "Bearer the-second-token"


JWT = f"header.{encoded(b'{}')}.signature"


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ({"username": "ada", "password": "hunter22"}, f"Basic {encoded(b'ada:hunter22')}"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": JWT}}}, f"Bearer {JWT}"),
        ({}, ""),
    ],
)
async def test_the_other_ways_to_log_in(tmp_path, monkeypatch, user, expected):
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", LOOPBACK, user)))
    assert (await credentials.load_credentials()).authorization() == expected


@pytest.mark.parametrize(
    ("entry", "is_trusted"),
    [
        ({}, False),
        ({"insecure-skip-tls-verify": True}, True),
        ({"certificate-authority": "ca.crt"}, True),
        ({"certificate-authority": "ca.crt", "tls-server-name": "another.example"}, False),
    ],
)
async def test_the_servers_certificate_is_checked(cluster, clients, tmp_path, monkeypatch, entry, is_trusted):
    cluster.create_node("a")
    shutil.copy(cluster.plane.certificate, tmp_path / "ca.crt")
    file = write_kubeconfig(
        tmp_path / "config", {"server": cluster.url} | entry, {"token": cluster.plane.tokens[cluster.user]}
    )
    monkeypatch.setenv("KUBECONFIG", str(file))
    with nullcontext() if is_trusted else pytest.raises(KubeError, match="certificate"):
        assert await node_name(clients) == "a"
