"""A kubeconfig's `proxy-url`, with a CONNECT proxy on loopback before the real API server."""

import asyncio
from base64 import b64encode
from contextlib import closing, suppress

import pytest

from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.nodes import node_cache
from pipeline.clients.kubernetes.pods import list_pods
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.errors import TopocastError
from tests.rig.kubelet import Answer
from tests.support.kube import until, write_kubeconfig

LOGIN = "ada:hunter22"
# Nothing listens there, so only the proxy can lead to the API server.
SERVER = "127.0.0.1:9"


async def pump(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)


@pytest.fixture
async def use_proxy(cluster, tmp_path, monkeypatch):
    """Gives a function that names the proxy in the kubeconfig, with `{}` for its address."""

    async def tunnel(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        assert request.startswith(f"CONNECT {SERVER} ".encode())
        if b64encode(LOGIN.encode()) not in request:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", cluster.plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    def use(url):
        entry = {
            "server": f"https://{SERVER}",
            "certificate-authority": str(cluster.plane.certificate),
            "proxy-url": url.format(f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"),
        }
        user = {"token": cluster.plane.tokens[cluster.user]}
        monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", entry, user)))

    with closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as listener:
        yield use


async def test_requests_watches_and_exec_go_through_it(cluster, kubelet, use_proxy, clients, monkeypatch):
    use_proxy(f"http://{LOGIN}@{{}}")
    monkeypatch.setenv("NO_PROXY", "*")
    cache = await node_cache(clients)
    await cache.filled()
    cluster.create_node("n")
    await until(lambda: "n" in cache.items)
    await cache.patch("n", cache.items["n"].uid, {"k": "v"}, {})
    assert cache.items["n"].labels == {"k": "v"}

    cluster.create_pod("p", "n")
    kubelet.answers["p"] = Answer("hello")
    (pod,) = await list_pods(clients, "default", LabelSelector())
    assert (await exec_in_pod(clients, pod, ["echo"], timeout=30)).stdout == b"hello"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://ada:hunter23@{}", r"through the proxy 127\.0\.0\.1:\d+.*407"),
        ("socks5://ada:hunter23@{}", "SOCKS is not supported"),
        ("ada:hunter23@{}", "its proxy is not a URL"),
    ],
)
async def test_a_failure_names_the_proxy_and_not_its_password(use_proxy, clients, url, expected):
    use_proxy(url)
    with pytest.raises(TopocastError, match=expected) as raised:
        await list_pods(clients, "default", LabelSelector())
    assert "hunter23" not in str(raised.value)
