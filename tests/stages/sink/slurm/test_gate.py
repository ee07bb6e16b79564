from importlib import import_module

from pipeline.model.topology import Node, Topology
from tests.support.components import make_sink


async def test_a_fault_in_the_writer_never_reaches_the_file(tmp_path, monkeypatch):
    renderer = import_module("stages.sink.slurm.render")
    monkeypatch.setattr(renderer, "spell", lambda *_: "SwitchName=top Switches=missing\n")
    sink = make_sink("slurm", {"topologyConfigPath": "topology.conf"}, folder=tmp_path)
    failure = await sink.deliver(Topology({"n1": Node("n1", path=("leaf", "top"))}))
    assert ("could not load the output" in failure.message, list(tmp_path.iterdir())) == (True, [])
