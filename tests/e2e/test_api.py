import http.client
import json
import re
import shutil
import ssl
import subprocess

import pytest

from tests.rig.promtool import promtool
from tests.support.models import file_sink, model, model_config
from tests.support.otlp import otlp_receiver
from tests.support.program import DATA, TOPOCAST, Server, eventually, save, topocast

CASES = sorted((DATA / "conformance").iterdir())
DEFAULTS = {"provider": "test", "engine": "slurm"}
TREE = "SwitchName=S1 Switches=S[2-3]\nSwitchName=S2 Nodes=Node[201-202,205]\nSwitchName=S3 Nodes=Node[304-306]\n"


def asking(provider=None, engine="graph", **params):
    return {"provider": {"name": "test", "params": provider or {}}, "engine": {"name": engine, "params": params}}


def test_every_conformance_case_over_http(serve, tmp_path):
    (tmp_path / "models").mkdir()
    server = serve({"modelDir": "models", "requestAggregationDelay": "10ms"})
    assert len(CASES) == 49
    for case in CASES:
        shutil.copy(case / "model.yaml", tmp_path / "models")
        code, uid = server.call("/v1/generate", (case / "request.json").read_bytes())
        assert code == 202, case.name
        status, text = eventually(lambda uid=uid: (reply := server.call(f"/v1/topology?uid={uid}"))[0] != 202 and reply)
        if case.name.startswith("error-"):
            assert status == int((case / "expected-error.txt").read_text().split()[0]), case.name
        else:
            assert (status, text) == (200, (case / "expected.txt").read_text()), case.name


def test_statuses_and_texts_are_topographs(serve):
    server = serve({"requestAggregationDelay": "1h"})
    plain = {"provider": {"name": "test"}, "engine": {"name": "slurm"}}
    exchanges = [
        ("GET /v1/generate", None, 405, "Invalid request method\n"),
        ("GET /v1/lookup", None, 405, "Invalid request method\n"),
        ("POST /v1/topology?uid=1", b"", 405, "invalid request method\n"),
        ("GET /v1/topology", None, 400, "must specify request uid\n"),
        ("GET /v1/topology?uid=1", None, 404, "request ID 1 not found\n"),
        ("GET /nowhere", None, 404, "404 page not found\n"),
        ("DELETE /healthz", None, 200, "OK\n"),
        ("POST /v1/generate", b"", 400, "no provider given for topology request\n"),
        ("POST /v1/generate", {"provider": {"name": "x"}}, 400, "unsupported provider x\n"),
        ("POST /v1/generate", {"PROVIDER": {"Name": "test"}}, 400, "no engine given for topology request\n"),
        ("POST /v1/lookup", plain | {"engine": {"name": "x"}}, 400, "unsupported engine x\n"),
        ("POST /v1/lookup", plain, 404, "request ID c084c78a61a266a9 not found\n"),
        ("POST /v1/generate", plain | {"unknown": 1}, 202, "c084c78a61a266a9"),
        ("POST /v1/generate", json.dumps(plain).encode("utf-16"), 202, "c084c78a61a266a9"),
        ("POST /v1/lookup", plain, 202, "request ID c084c78a61a266a9 has been created"),
        ("POST /v1/generate", asking({"generateResponseCode": "418", "errorMessage": "tea"}), 418, "tea\n"),
        ("POST /v1/generate", asking({"generateResponseCode": 200}), 400, "Unsupported response code.\n"),
    ]
    for line, body, *expected in exchanges:
        method, path = line.split()
        assert list(server.call(path, body, method)) == expected, line
    for body in (b"{", b"[]", b'{"provider": "test"}', b"[" * 100_000, b'{"provider": {"name": "\\ud800"}}'):
        status, text = server.call("/v1/generate", body)
        assert (status, text.startswith("failed to parse payload: ")) == (400, True)


def test_a_jobs_error_comes_with_its_result(serve):
    server = serve({})
    assert server.generate(asking({"topologyResponseCode": 404, "errorMessage": "gone"})) == (404, "gone\n")
    status, text = server.generate(asking(engine="slurm", blockSizes="2,4"))
    assert (status, text) == (400, 'engine.params.blockSizes: expected a list, got "2,4"\n')


def test_a_body_past_the_limit_is_refused_unread(serve):
    connection = http.client.HTTPConnection("127.0.0.1", serve({}).port)
    connection.request("POST", "/v1/generate", headers={"Content-Length": str((32 << 20) + 1)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_caller_reads_and_writes_only_where_it_may(serve, tmp_path):
    for folder in ("out", "models", "slurm"):
        (tmp_path / folder).mkdir()
    save(tmp_path / "private.yaml", model("n[1-2]"))
    (tmp_path / "models/link.yaml").symlink_to("../private.yaml")
    (tmp_path / "out/link.json").symlink_to("../private.yaml")
    server = serve({"modelDir": "models", "http": {"writablePaths": ["out/*.json"]}})
    assert server.generate(asking(topologyConfigPath=f"{tmp_path}/out/a.json")) == (200, "OK\n")
    for path in ("a.json", "out/a.txt", "out/../a.json", "out/link.json", "out/deeper/a.json"):
        status, text = server.generate(asking(topologyConfigPath=f"{tmp_path}/{path}"))
        assert (status, "http.writablePaths" in text) == (403, True), path
    for name in ("../private.yaml", f"{tmp_path}/private.yaml", "private.yaml", "link.yaml", "..", "a\0b"):
        assert server.generate(asking({"modelFileName": name}))[0] in (400, 403), name
    assert server.generate(asking({"modelFileName": "small-tree.yaml"}))[0] == 200
    assert (tmp_path / "private.yaml").read_text() == model("n[1-2]")


def test_the_topograph_command_takes_its_config_and_flags_and_the_scripts_call(tmp_path, fake_command):
    fake_command("scontrol", f'echo "$1" >>{tmp_path}/calls; [ "$1" = --version ] && echo slurm 25.11.1; exit 0')
    config = {"http": {"ssl": False}, "pageSize": 100, "ssl": {"cert": "/none", "key": "/none", "ca_cert": "/none"}}
    server = Server(tmp_path, config | {"env": None}, env={"SLURM_CONF": f"{tmp_path}/slurm.conf"})
    alias = TOPOCAST.removesuffix("topocast") + "topograph"
    assert subprocess.check_output([alias, "-version"], text=True) == topocast("--version").stdout
    server.start([alias, "-v=3", "-logtostderr", "-stderrthreshold", "2", f"-c={server.config_path}"])
    try:
        request = asking(engine="slurm", topologyConfigPath=f"{tmp_path}/topology.conf", reconfigure="true")
        assert [server.generate(request) for _ in range(2)] == [(200, "OK\n")] * 2
    finally:
        assert server.stop() == 0
    assert (tmp_path / "topology.conf").read_text().endswith(TREE)
    assert (tmp_path / "calls").read_text().split().count("reconfigure") == 1


def test_a_token_guards_all_but_the_probes_and_metrics(serve, tmp_path):
    save(tmp_path / "token", "\ufeffopen-sesame\r\n")
    server = serve({"http": {"tokenFile": "token"}})
    assert [server.call(path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert [server.call(path)[0] for path in ("/", "/v1/status", "/v1/topology?uid=1")] == [401] * 3
    assert server.call("/v1/generate", asking(), headers={"Authorization": "Bearer open"})[0] == 401
    assert server.call("/v1/generate", asking(), headers={"Authorization": "Bearer open-sesame"})[0] == 202


def make_certificate(folder, name):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run([*command.split(), *names, *files], cwd=folder, check=True, capture_output=True)


def test_tls_with_client_certificates_and_a_renewed_certificate(serve, tmp_path):
    for name in ("server", "client", "stranger"):
        make_certificate(tmp_path, name)
    files = {"cert": "server.crt", "key": "server.key", "ca_cert": "client.crt", "requireClientCert": True}
    server = serve({"http": {"ssl": True}, "ssl": files})

    def health(identity):
        context = ssl.create_default_context(cafile=tmp_path / "server.crt")
        if identity:
            context.load_cert_chain(tmp_path / f"{identity}.crt", tmp_path / f"{identity}.key")
        connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context)
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status
        finally:
            connection.close()

    assert health("client") == 200
    for identity in (None, "stranger"):
        with pytest.raises(OSError):
            health(identity)
    make_certificate(tmp_path, "server")
    assert eventually(lambda: health("client")) == 200


def test_a_request_continues_the_callers_trace(serve):
    with otlp_receiver() as (variables, spans):
        server = serve(DEFAULTS, env=variables)
        server.call("/v1/generate", b"", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
        eventually(lambda: any(span.name == "topocast.sink" for span in spans))
    by_name = {span.name: span for span in spans}
    source = by_name["topocast.source"]
    assert (source.trace_id.hex(), source.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    assert [link.span_id for link in by_name["topocast.debounce"].links] == [source.span_id]


def test_metrics_tell_the_truth_with_bounded_labels(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]") + "\n")
    server = serve(model_config(file_sink("good", "graph", "g.json"), file_sink("bad", "graph", "no/g.json")))
    states = {"good": "ok", "bad": "failing"}
    eventually(lambda: {name: sink["state"] for name, sink in server.status()["sinks"].items()} == states)
    assert server.generate(asking())[0] == 200
    server.call("/some/odd/path")
    text = server.call("/metrics")[1]
    for line in (
        "topocast_revision 1.0",
        'topocast_nodes{state="placed"} 4.0',
        'topocast_sink_state{sink="bad",state="failing"} 1.0',
        'topocast_sink_lag_revisions{sink="bad"} 1.0',
        'topocast_sink_lag_seconds{sink="good"} 0.0',
        'topograph_request_duration_seconds_count{engine="graph",provider="test",status="200"} 1.0',
    ):
        assert line in text.splitlines()
    assert "odd" not in text
    assert set(re.findall(r'stage_duration_seconds_count{stage="(\w+)"', text)) == {
        *("debounce", "discovery", "normalize", "diff", "sink")
    }
    ours = "".join(line for line in text.splitlines(True) if re.match(r"(# \w+ )?topocast_", line))
    checked = subprocess.run([promtool(), "check", "metrics"], input=ours, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
