import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.models import file_sink, model, model_config
from tests.support.otlp import attribute, otlp_receiver
from tests.support.program import DATA, eventually, save, topocast

SINKS = [file_sink("tree", "slurm", "tree.conf"), file_sink("graph", "graph", "graph.json")]


@pytest.fixture
def cluster_model(tmp_path):
    return save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))


def test_every_sink_follows_a_change_and_an_edited_file_is_put_back(serve, tmp_path, cluster_model):
    server = serve(model_config(*SINKS))
    assert server.settled()["nodes"] == 8
    assert (server.call("/healthz"), server.call("/readyz")) == ((200, "OK\n"), (200, "OK\n"))
    save(cluster_model, model("n[1-3]", "n[4-8]"))
    runs = server.settled(2)["discovery"]["runs"]
    good = (tmp_path / "tree.conf").read_text()
    assert "SwitchName=leaf2 Nodes=n[4-8]\n" in good
    assert '"id":"i-n4","network_layers":["leaf2","spine"]' in (tmp_path / "graph.json").read_text()
    save(tmp_path / "tree.conf", "edited")
    eventually(lambda: "a sink repaired someone else's edit" in server.log)
    assert ((tmp_path / "tree.conf").read_text(), server.status()["discovery"]["runs"]) == (good, runs)
    assert server.stop() == 0
    (warning,) = (line for line in map(json.loads, server.log.splitlines()) if line["level"] != "info")
    assert warning["event"].startswith("the topology is written again, as the existing file cannot be read")


def test_a_failing_sink_shows_in_status_and_catches_up(serve, tmp_path, cluster_model):
    server = serve(model_config(*SINKS, file_sink("late", "graph", "later/graph.json")))
    eventually(lambda: server.status()["sinks"]["late"]["state"] == "failing")
    save(cluster_model, model("n[1-3]", "n[4-8]"))
    eventually(lambda: server.status()["sinks"]["graph"]["revision"] == 2)
    assert "later/graph.json: No such file or directory" in server.status()["sinks"]["late"]["error"]
    (tmp_path / "later").mkdir()
    server.settled(2)
    assert (tmp_path / "later/graph.json").read_text() == (tmp_path / "graph.json").read_text()


@pytest.mark.parametrize("share", [0, 0.5])
def test_an_empty_or_halved_capture_changes_nothing_even_after_a_restart(serve, tmp_path, share):
    whole = (DATA / "fabrics/three-tier-rail-optimised/ibnetdiscover.txt").read_bytes()
    capture = save(tmp_path / "fabric.txt", whole)
    server = serve({"provider": {"name": "infiniband-file", "params": {"path": "fabric.txt"}}, "sinks": SINKS})
    server.settled()
    before = {name: (tmp_path / name).stat().st_mtime_ns for name in ("tree.conf", "graph.json")}
    save(capture, whole[: int(len(whole) * share)])
    for state in ("ok", "pending"):
        eventually(lambda: server.status()["discovery"]["state"] == "failing")
        eventually(lambda state=state: {sink["state"] for sink in server.status()["sinks"].values()} == {state})
        assert server.status()["revision"] == 1
        assert {name: (tmp_path / name).stat().st_mtime_ns for name in before} == before
        assert server.stop() == 0
        server.start()


def test_one_change_is_one_trace_through_every_stage_and_sink(serve, cluster_model):
    with otlp_receiver() as (variables, spans):
        server = serve(model_config(*SINKS), env=variables)
        server.settled()
        save(cluster_model, model("n[1-3]", "n[4-8]"))
        server.settled(2)
        assert server.stop() == 0
    published = next(line for line in map(json.loads, server.log.splitlines()) if line.get("moved"))
    trace = [span for span in spans if span.trace_id.hex() == published["trace_id"]]
    assert sorted(span.name.removeprefix("topocast.") for span in trace) == [
        *("debounce", "diff", "discovery", "normalize", "provider", "sink", "sink")
    ]
    by_name = {span.name: span for span in trace}
    assert "model.yaml changed" in str(by_name["topocast.debounce"].attributes)
    assert "n4: spine/leaf1" in str(by_name["topocast.diff"].attributes)
    assert {attribute(span, "topocast.sink.name") for span in trace} == {None, "tree", "graph"}
    (root,) = (span for span in trace if not span.parent_span_id)
    sources = {span.span_id: span for span in spans if span.name == "topocast.source"}
    assert {attribute(sources[link.span_id], "topocast.source.kind") for link in root.links} == {"file"}


def test_a_receiver_that_never_answers_holds_up_neither_sinks_nor_shutdown(serve, cluster_model):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "10"}
        # The export outlasts every wait in this test, so passing means that nothing waited for it.
        server = serve(model_config(*SINKS), env=variables | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
        server.settled()
        save(cluster_model, model("n[1-3]", "n[4-8]"))
        server.settled(2)
        assert server.stop() == 0


def test_a_schedulers_inventory_replaces_the_models(serve, tmp_path, cluster_model, fake_command):
    fake_command("scontrol", "printf 'NodeName=%s State=IDLE\\n' n1 n5 login")
    assert list(serve(model_config(*SINKS, inventory="slurm")).settled()["unplaced"]) == ["login"]
    assert "SwitchName=leaf1 Nodes=n1\n" in (tmp_path / "tree.conf").read_text()
    listed = json.loads((tmp_path / "graph.json").read_text())["instances"]
    assert [instance["id"] for instance in listed] == ["i-n1", "i-n5", "login"]


def test_state_that_cannot_be_written_is_only_a_warning(serve, cluster_model):
    server = serve(model_config(*SINKS, stateFile="model.yaml/state.json"))
    assert "cannot write" in server.settled()["state"]["error"]


def test_a_port_in_use_is_a_plain_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = save(tmp_path / "c.yaml", f"http: {{host: 127.0.0.1, port: {taken.getsockname()[1]}}}")
        done = topocast("-c", config)
    assert (done.returncode, "cannot listen on 127.0.0.1" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )


def test_traces_go_over_grpc_when_asked_and_an_unknown_protocol_is_refused(cluster_model):
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

    names = []

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            names.extend(
                span.name for part in request.resource_spans for scope in part.scope_spans for span in scope.spans
            )
            return trace_service_pb2.ExportTraceServiceResponse()

    with ThreadPoolExecutor(1) as threads:
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), receiver := grpc.server(threads))
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.add_insecure_port('127.0.0.1:0')}"}
        receiver.start()
        done = topocast("generate", cluster_model, env=env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"})
        receiver.stop(0).wait()
    assert (done.returncode, "topocast.sink" in names) == (0, True)
    refused = topocast("generate", cluster_model, env=env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"})
    assert (refused.returncode, "use http/protobuf or grpc" in refused.stderr) == (2, True)
