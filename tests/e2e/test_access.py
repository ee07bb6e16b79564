"""Who may call what, from real sockets of other users and of another network namespace."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.program import TOPOCAST, eventually, save
from topocast.http.rights import ROUTES, Right

ROOT, OWN, SLURM, OTHER = 0, 4201, 4202, 4203
# The server's end of a veth pair that only the two namespaces of this file have.
ADDRESS = "192.0.2.1"
GENERATE = '{"provider": {"name": "test"}, "engine": {"name": "slurm"}}'
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="other users and namespaces need root")


def as_user(uid):
    """It may read the checkout, wherever that is."""
    caps = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *caps] if uid else []


class Controller:
    """A server on the default port, under a user of its own, on a host that has the user slurm and one neighbour."""

    def __init__(self, stack):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.config = self.folder / "config.yaml"
        self.configure()
        users = save(self.folder / "passwd", f"root:x:0:0::/:/bin/sh\nslurm:x:{SLURM}:{SLURM}::/:/bin/sh\n")
        setup = f'mount --bind {users} /etc/passwd && ip link set lo up && exec "$@"'
        serve = [*as_user(OWN), TOPOCAST, "serve", "-c", self.config]
        self.server = self._start(stack, "--mount", "sh", "-c", setup, "sh", *serve)
        self.neighbour = self._start(stack, "sleep", "600")
        self.run("ip", "link", "add", "name", "near", "type", "veth", "peer", "name", "far", "netns", self.neighbour)
        for pid, name, address in ((self.server, "near", ADDRESS), (self.neighbour, "far", "192.0.2.2")):
            self.run("sh", "-c", f"ip address add {address}/30 dev {name} && ip link set {name} up", pid=pid)
        eventually(lambda: self.call("/healthz", remote=True)[0] == 200)

    def _start(self, stack, *command):
        process = stack.enter_context(subprocess.Popen(["unshare", "--net", *command]))
        stack.callback(process.kill)
        eventually(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
        return process.pid

    def configure(self, **http):
        save(self.config, json.dumps({"requestAggregationDelay": "10ms", "http": http})).chmod(0o644)

    def run(self, *command, pid=None, uid=ROOT):
        inside = ["nsenter", f"--net=/proc/{pid or self.server}/ns/net", *as_user(uid)]
        return subprocess.run([*inside, *map(str, command)], capture_output=True, text=True, timeout=60, check=False)

    def call(self, path, *options, uid=ROOT, remote=False, host="localhost", token=None):
        url = f"http://{ADDRESS if remote else host}:49021{path}"
        options += ("-H", f"Authorization: Bearer {token}") if token else ()
        curl = ["curl", "-q", "-s", "--noproxy", "*", "-w", "%{http_code}", *options, url]
        reply = self.run(*curl, pid=self.neighbour if remote else None, uid=uid).stdout
        return int(reply[-3:]), reply[:-3]

    def right(self, *options, **caller):
        """Found by trying every route. A refusal must name a setting."""
        allowed = set()
        for (method, path), needed in ROUTES.items():
            # The stream never ends, and a body that cannot be read changes nothing.
            if path != "/v1/events":
                body = ("-d", "{") if method == "POST" or path in ("/v1/generate", "/v1/lookup") else ()
                code, text = self.call(path.format(name="main.js"), *body, *options, **caller)
                assert code not in (401, 403) or "http.anonymous" in text or "okenFile" in text, text
                allowed.add((needed, code not in (401, 403)))
        right = max(needed for needed, is_allowed in allowed if is_allowed)
        assert allowed == {(needed, needed <= right) for needed in Right}
        return right

    def reads(self, *options, **caller):
        return self.call("/v1/status", *options, **caller)[0]

    def writes(self, *options, **caller):
        return self.call("/v1/generate", "-d", GENERATE, *options, **caller)[0]


@pytest.fixture(scope="module")
def shared():
    if not all(map(shutil.which, ("curl", "ip", "setpriv"))):
        pytest.skip("needs curl, iproute2 and util-linux")
    with ExitStack() as stack:
        yield Controller(stack)


@pytest.fixture
def controller(shared):
    shared.configure()
    eventually(lambda: (shared.reads(remote=True), shared.writes(uid=OTHER), shared.reads()) == (403, 403, 200))
    return shared


@needs_root
def test_by_default_operators_write_local_users_read_and_others_get_only_the_probes(controller):
    assert controller.right(remote=True) is Right.NONE
    assert controller.reads("-H", "Host: localhost", remote=True) == 403
    assert controller.call("/v1/events", remote=True)[0] == 403
    assert controller.right(uid=OTHER) is Right.READ
    assert controller.right(uid=SLURM) is Right.WRITE
    for uid in (ROOT, OWN, SLURM):
        for host in ("127.0.0.1", "[::1]"):
            assert controller.writes(uid=uid, host=host) == 202
    assert [controller.reads(uid=OTHER, host=host) for host in ("[::1]", "[::ffff:127.0.0.1]")] == [200, 200]
    assert controller.writes(uid=OTHER, host="[::1]") == 403
    uid = controller.call("/v1/generate", "-d", GENERATE, uid=SLURM)[1]
    assert eventually(lambda: "SwitchName" in controller.call(f"/v1/topology?uid={uid}", uid=OTHER)[1])
    notes = [json.loads(controller.call("/v1/status", uid=uid)[1])["commandNote"] for uid in (SLURM, OTHER)]
    assert (notes[0], "http.operatorUsers (slurm)" in notes[1]) == ("", True)
    assert controller.call("/v1/none", remote=True) == (404, "404 page not found\n")
    assert controller.call("/v1/freeze", remote=True) == (405, "invalid request method\n")


@needs_root
def test_a_local_call_with_a_foreign_host_or_through_a_proxy_is_anonymous(controller):
    hosts = ("example.org", "localhost.example.org", "127.0.0.1.example.org", "")
    proxies = ("Forwarded: for=x", "X-Forwarded-For: x", "X-Forwarded-Proto: https", "X-Real-IP: x", "Via: 1.1 x")
    for header in (*(f"Host: {host}".strip() for host in hosts), *proxies):
        assert (controller.reads("-0", "-H", header), controller.writes("-0", "-H", header)) == (403, 403), header
    assert controller.reads(host=ADDRESS) == controller.reads("-H", "Host: localhost", host=ADDRESS) == 403
    vouching = ("-H", "X-Topocast-Peer-Key: wrong", "-H", "X-Topocast-Peer-Right: WRITE")
    assert controller.writes(*vouching, uid=OTHER) == 403


@needs_root
def test_the_settings_let_others_in(controller):
    controller.configure(anonymous="read", operatorUsers=[OTHER, "no-such-user"])
    eventually(lambda: controller.reads(remote=True) == 200)
    assert [controller.writes(**who) for who in ({"remote": True}, {"uid": SLURM}, {"uid": OTHER})] == [403, 403, 202]
    status = json.loads(controller.call("/v1/status", remote=True)[1])
    assert status["commandOptions"] == f"--config {controller.config}"
    controller.configure(anonymous="write")
    eventually(lambda: controller.writes(remote=True) == 202)


@needs_root
def test_with_a_token_only_tokens_count_and_both_can_be_rotated(controller):
    def set_tokens(suffix):
        save(controller.folder / "token", f"write-{suffix}").chmod(0o600)
        save(controller.folder / "read-token", f"read-{suffix}").chmod(0o644)

    set_tokens("one")
    controller.configure(tokenFile="token", readTokenFile="read-token")
    eventually(lambda: controller.reads() == 401)
    assert controller.right() is Right.NONE
    assert controller.right(token="read-one") is Right.READ
    assert controller.writes(token="write-one", remote=True) == 202
    assert controller.reads("-u", "any:read-one", remote=True) == 200
    assert controller.writes("-u", "any:write-one") == 401
    assert controller.run(TOPOCAST, "status", "-c", controller.config, uid=OTHER).returncode == 0
    assert "may only read" in controller.run(TOPOCAST, "freeze", "-c", controller.config, uid=OTHER).stderr
    save(controller.folder / "read-token", "read-two")
    eventually(lambda: controller.reads(token="read-two") == 200)
    set_tokens("two")
    eventually(lambda: controller.writes(token="write-two") == 202)
    for old in ("write-one", "read-one"):
        code, text = controller.call("/v1/status", token=old)
        assert (code, text.startswith("the token is wrong")) == (401, True)

    controller.configure(readTokenFile="read-token")
    eventually(lambda: controller.writes() == 202)
    assert (controller.reads(remote=True), controller.reads(remote=True, token="read-two")) == (401, 200)
    assert controller.writes(token="read-two") == 403
    assert controller.run(TOPOCAST, "thaw", "-c", controller.config, uid=SLURM).returncode == 0


def test_a_refusal_comes_before_the_body_is_asked_for(serve):
    server = serve({})

    def first_line(host, expect):
        with socket.create_connection(("127.0.0.1", server.port), timeout=20) as link:
            link.sendall(f"POST /v1/generate HTTP/1.1\r\nHost: {host}\r\nContent-Length: 99\r\n{expect}\r\n".encode())
            return link.recv(4096).decode().partition("\r\n")[0]

    assert first_line("example.org", "") == "HTTP/1.1 403 Forbidden"
    assert first_line("example.org", "Expect: 100-continue\r\n") == "HTTP/1.1 403 Forbidden"
    assert first_line("localhost", "Expect: 100-continue\r\n") == "HTTP/1.1 100 Continue"
