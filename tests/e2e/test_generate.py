import re

import pytest

from tests.support.models import model
from tests.support.program import DATA, in_process, save, topocast

MODEL = model("n[1-4]", "n[5-8]")
TREE = "SwitchName=spine Switches=leaf[1-2]\nSwitchName=leaf1 Nodes=n[1-4]\nSwitchName=leaf2 Nodes=n[5-8]\n"


def test_input_is_told_apart_by_content_and_may_be_piped():
    assert topocast("generate", "-", stdin=MODEL.encode("utf-16")).stdout == TREE
    capture = (DATA / "fabrics/single-switch/ibnetdiscover.txt").read_bytes()
    assert topocast("generate", "-", stdin=capture).stdout.startswith("SwitchName=S-")
    noted = topocast("generate", "-", stdin=b"Nodes: 4\nSwitches: 1\n" + capture)
    assert noted.stdout.startswith("SwitchName=S-")
    request = "# as YAML\n---\nprovider: {name: test}\nengine: {name: slurm}\n"
    assert topocast("generate", "-", stdin=request).stdout.startswith("SwitchName=S1 ")


def test_nodes_limits_a_model_and_an_unknown_one_is_a_warning():
    done = topocast("generate", "-", "--nodes", "n[2-3]", "--format", "block", stdin=MODEL)
    assert done.stdout == "# block001=nvl1\nBlockName=block001 Nodes=n[2-3]\nBlockSizes=2\n"
    assert "n9: the model has no such host" in topocast("generate", "-", "--nodes", "n[8-9]", stdin=MODEL).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_node_list_may_be_an_ordinary_file_or_its_text(tmp_path, encoding):
    text = "# not n7\r\nn1  \r\n\r\nn[2-3] # a rack/row\r\n"
    listing = save(tmp_path / "nodes.txt", text.encode(encoding))
    for nodes in (listing, f"@{listing}", f"\ufeff{text}"):
        done = in_process("generate", save(tmp_path / "model.yaml", MODEL), "--nodes", nodes)
        assert (done.stdout, done.stderr) == ("SwitchName=spine Switches=leaf1\nSwitchName=leaf1 Nodes=n[1-3]\n", "")


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("", 2, "is empty"),
        ("just some words", 2, "is not a request, a model or ibnetdiscover output"),
        ("Note: the Topology file: see below\nand then: more", 2, "is not a request, a model or ibnetdiscover output"),
        ('Ca   : 0x0002c9030004e938 ports 1 devid 0x1021 vendid 0x2c9 "n1 mlx5_0"\n', 2, "run ibnetdiscover"),
        ("sinks: []", 2, "is a config"),
        ('{"provider": {"name": "test"}}', 2, "no engine given"),
        (
            "{engine: {name: graph}, provider: {name: test, params: {topologyResponseCode: 503, errorMessage: x}}}",
            1,
            "x",
        ),
    ],
)
def test_an_error_is_a_sentence_and_an_exit_code(tmp_path, text, code, message):
    done = topocast("generate", save(tmp_path / "input", text))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)
    assert message in done.stderr


def test_one_off_commands_load_no_server_or_client_library():
    imported = topocast("generate", "-", stdin=MODEL, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "msgspec" in imported
    assert not re.findall(r"\| +(aiohttp|kubernetes_asyncio|opentelemetry|prometheus_client|rich)\n", imported)
