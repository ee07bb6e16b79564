import signal
import socket

import pytest

from tests.support.models import file_sink, model, model_config
from tests.support.program import eventually, free_port, save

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
