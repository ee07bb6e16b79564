import json
import signal
import socket
from itertools import count

import anyio
import pytest
from aiohttp import web

from tests.e2e.test_plugin import install
from tests.support.models import file_sink, model, model_config
from tests.support.program import Server, eventually, free_port, save
from tests.support.rest import serving_tls

TREE = file_sink("tree", "slurm", "tree.conf")
GRAPH = file_sink("graph", "graph", "graph.json")


@pytest.fixture
def server(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    server = serve(model_config(TREE))
    server.settled()
    return server


def test_a_new_sink_is_brought_up_to_date_and_the_others_are_untouched(server, tmp_path):
    before = (tmp_path / "tree.conf").stat()
    server.configure(model_config(TREE, GRAPH))
    eventually(lambda: "graph" in server.status()["sinks"])
    assert server.settled()["revision"] == 1
    assert '"i-n8"' in (tmp_path / "graph.json").read_text()
    after = (tmp_path / "tree.conf").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_bad_config_is_refused_and_the_old_one_keeps_running(server, tmp_path):
    server.configure(model_config(TREE, credentialsPath="credentials.yaml"))
    assert "credentialsPath" in eventually(lambda: server.status()["config"]["error"])
    save(tmp_path / "model.yaml", model("n[1-3]", "n[4-8]"))
    server.settled(2)
    save(tmp_path / "credentials.yaml", "token: something")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.status()["config"]["state"] == "ok")


def test_a_new_port_takes_effect_unless_it_is_taken(server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server.configure(model_config(TREE, http={"port": taken.getsockname()[1]}))
        assert "cannot listen" in eventually(lambda: server.status()["config"]["error"])
    port = free_port()
    server.configure(model_config(TREE, http={"port": port}))
    server.url = f"http://127.0.0.1:{port}"
    assert server.settled()["config"]["state"] == "ok"


def test_systemd_hears_of_readiness_and_stopping(serve, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0topocast-test-{free_port()}")
        systemd.settimeout(30)
        server = serve({}, env={"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()})
        assert systemd.recv(100) == b"READY=1"
        assert (server.stop(), systemd.recv(100)) == (0, b"STOPPING=1")


def test_a_config_maps_swap_of_symlinks_takes_effect(tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    server = Server(tmp_path, {})

    def mount(version, *sinks):
        """As the kubelet does: a new folder, then one rename."""
        (tmp_path / version).mkdir()
        config = model_config(*sinks, http={"host": "127.0.0.1", "port": server.port})
        (tmp_path / version / "config.yaml").write_text(json.dumps(config))
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")

    mount("..first", TREE)
    server.config_path.unlink()
    server.config_path.symlink_to("..data/config.yaml")
    try:
        server.start().settled()
        for version, sink in (("..second", GRAPH), ("..third", TREE)):
            mount(version, sink)
            eventually(lambda sink=sink: list(server.settled()["sinks"]) == [sink["name"]])
    finally:
        server.stop()
    assert (tmp_path / "graph.json").exists()


def test_an_edit_made_during_a_reload_is_not_missed(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    edit, packages = tmp_path / "edit.yaml", tmp_path / "site-packages"
    server = serve(model_config(TREE), env=install(packages))
    server.settled()
    save(edit, json.dumps(model_config(GRAPH, http={"host": "127.0.0.1", "port": server.port})))
    # The plugin is imported by the first reload that names it, after the config has been read, and makes the edit.
    with (packages / "topocast_site.py").open("a") as plugin:
        plugin.write(f"\nimport os\nos.replace({str(edit)!r}, {str(server.config_path)!r})\n")
    server.configure(model_config(TREE, file_sink("table", "csv", "nodes.csv")))
    eventually(lambda: list(server.status()["sinks"]) == ["graph"])


async def test_changed_credentials_take_effect(serve, tmp_path):
    async def api(request):
        if request.headers["Authorization"] != "Bearer the-new-token":
            return web.Response(status=401)
        return web.json_response({"items": [{"instance_id": "a", "network_path": ["leaf"]}]})

    def rotate(url):
        save(tmp_path / "credentials.yaml", "token: the-old-token")
        params = {"request": {"url": url}, "auth": {"type": "bearer"}, "caFile": "server.crt"}
        nodes = [{"region": "r", "instances": {"a": "n1"}}]
        provider = {"name": "http", "params": params}
        server = serve({"provider": provider, "credentialsPath": "credentials.yaml", "nodes": nodes, "sinks": [TREE]})
        assert "401" in eventually(lambda: server.status()["discovery"]["error"])
        save(tmp_path / "credentials.yaml", "token: the-new-token")
        server.settled()

    async with serving_tls(api, tmp_path) as url:
        await anyio.to_thread.run_sync(rotate, url)
    assert (tmp_path / "tree.conf").read_text().endswith("SwitchName=leaf Nodes=n1\n")


def test_a_config_that_no_longer_needs_kubernetes_is_ready_without_it(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    server = serve(model_config({"engine": "k8s"}))
    assert server.call("/readyz")[0] == 503
    server.configure(model_config(TREE))
    eventually(lambda: server.call("/readyz")[0] == 200)


@pytest.mark.parametrize("changes", [False, True], ids=["touched", "rotated"])
def test_reloads_cannot_starve_a_discovery(serve, tmp_path, fake_command, changes):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    credentials, numbers = save(tmp_path / "credentials.yaml", "token: number-0"), count(1)
    fake_command("scontrol", f"echo >>{tmp_path}/begun; sleep 2; echo NodeName=n1 State=IDLE")
    server = serve(model_config(GRAPH, credentialsPath="credentials.yaml", inventory="slurm", sources=[]))

    def is_written():
        save(credentials, f"token: number-{next(numbers) if changes else 0}")
        return (tmp_path / "graph.json").exists()

    eventually(is_written, interval=0.5)
    if changes:
        eventually(lambda: "reloaded" in server.log and len((tmp_path / "begun").read_text()) > 1)
    else:
        assert ("reloaded" in server.log, (tmp_path / "begun").read_text()) == (False, "\n")


def test_a_new_token_takes_effect_though_the_config_is_the_same(serve, tmp_path):
    save(tmp_path / "token", "first-token")
    server = serve({"http": {"tokenFile": "token"}})
    save(tmp_path / "token", "second-token")
    eventually(lambda: server.call("/v1/status", headers={"Authorization": "Bearer second-token"})[0] == 200)
    assert "password field" in server.call("/v1/status", headers={"Authorization": "Bearer first-token"})[1]
