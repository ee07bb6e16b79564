"""The documents, text and pictures, made in process."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import msgspec
import pytest

from pipeline.errors import InputError
from pipeline.model.problems import Problem
from pipeline.model.revision import Snapshot
from pipeline.model.topology import Node, Topology, Unplaced
from tests.support.components import make_sink
from topocast.reports.fabric_text import fabric_lines
from topocast.reports.node import node_lines, report_on
from topocast.reports.pictures import dot_lines, svg_lines
from topocast.reports.snapshot import Sight, domain_sizes, read_snapshot
from topocast.reports.terminal import print_json, print_lines

MARKUP = "<img src=x onerror=alert(1)>"
NASTY = f'{MARKUP} [bold]"];\\ &amp; \x1b[2J\x9b\u202e\ufffe\nforged'


def sight_of(text):
    topology = Topology(
        {"a1": Node(text, text, (text, "top"), text, text, {text: text}), "a2": Node("i", path=("top",))}
        | {"a3": Node("i", domain="alone")},
        {text: Unplaced(text)},
        groups={text: (text, "twin")},
        links={"a1": [text, "elsewhere"]},
        problems=[Problem(text, text, ("a1",), (text,))],
        descriptions={text: text},
    )
    return Sight(Snapshot(3, topology=topology))


@pytest.mark.parametrize(
    ("sizes", "missing"),
    [
        ([18, 18, 18], [0, 0, 0]),
        ([18, 16], [0, 2]),
        ([18, 17, 17], [0, 1, 1]),
        ([19, 18, 18, 17], [0, 0, 0, 1]),
        ([18, 18, 1], [0, 0, 17]),
        ([18, 17, 1, 1, 1], [0, 1, 0, 0, 0]),
        ([], []),
    ],
)
def test_a_domain_is_undersized_against_the_usual_size(sizes, missing):
    found = domain_sizes({f"d{number}": size for number, size in enumerate(sizes)})
    assert [size.missing for size in found.values()] == missing


async def test_no_name_can_add_a_line_or_steer_the_terminal(capsys):
    async def printed(text):
        sight = sight_of(text)
        for as_table in (False, True):
            print_lines(fabric_lines(sight.document(), as_table=as_table))
        for name in ("a1", text):
            print_lines(node_lines(await report_on(name, sight, [make_sink("graph")])))
        return capsys.readouterr().out

    nasty, plain = await printed(NASTY), await printed("plain")
    assert len(nasty.splitlines()) == len(plain.splitlines())
    assert f"{MARKUP} [bold]" in nasty
    assert not set(nasty) & set("\x1b\x9b\u202e")


def test_json_keeps_every_character_and_prints_none_that_steers(capsys):
    print_json(sight_of(NASTY).document())
    text = capsys.readouterr().out
    assert json.loads(text)["unplaced"] == {NASTY: NASTY}
    assert not set(text) & set("\x1b\x9b\u202e")


def test_the_svg_holds_names_as_text():
    picture = ElementTree.fromstring("\n".join(svg_lines(sight_of(NASTY).document())))
    assert {part.tag.split("}")[1] for part in picture.iter()} == {"svg", "style", "rect", "path", "text", "title"}
    assert any((part.text or "").strip().startswith(MARKUP) for part in picture.iter())
    assert sorted(title.text[:2] for title in picture.findall("{*}rect/{*}title")) == ["a1", "a2", "a3"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_same_graph_whatever_the_names():
    def shape(text):
        source = "\n".join(dot_lines(sight_of(text).document())).encode()
        graph = json.loads(subprocess.run(["dot", "-Tdot_json"], input=source, capture_output=True, check=True).stdout)
        return len(graph["objects"]), len(graph["edges"])

    assert shape(NASTY) == shape("plain") == (6, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_snapshot_is_read_back_however_it_was_saved(encoding):
    document = sight_of(NASTY).document()
    text = json.dumps(json.loads(msgspec.json.encode(document)), indent="\t", sort_keys=True)
    text = f"# before the move\n\n{text}".replace("\n", "\r\n")
    assert msgspec.json.encode(read_snapshot(text.encode(encoding), "s"), order="sorted") == msgspec.json.encode(
        document, order="sorted"
    )


@pytest.mark.parametrize(
    "text", ['{"revision": 1, "nodes": {"a": {"pa', '{"revision": 7, "nodes": 512}', '{"revision":1,"nodes":{"a":{}}}']
)
def test_what_only_looks_like_a_snapshot_is_refused(text):
    with pytest.raises(InputError, match=r"s\.json is not a whole snapshot"):
        read_snapshot(text.encode(), "s.json")


def test_a_request_that_mentions_a_revision_is_no_snapshot():
    assert read_snapshot(b'{"provider": {"params": {"revision": 1}}}', "r.json") is None


async def test_a_sink_that_cannot_explain_does_not_hide_the_others():
    broken, sound = make_sink("graph", name="broken"), make_sink("graph", name="sound")
    broken.engine.explain = lambda *_: 1 / 0
    said = (await report_on("a2", sight_of("x"), [broken, sound])).sinks
    assert (said["broken"][:11], said["sound"]) == ("cannot say:", "listed as instance i")
