import pytest

from pipeline.errors import InputError
from stages.discovery.providers.files.model.format import EMBEDDED_MODELS, parse_model
from tests.support.components import make_provider


async def test_with_no_model_the_tree_is_topographs():
    found = await make_provider("test").discover(None)
    assert list(found.inventory.members) == ["Node201", "Node202", "Node205", "Node304", "Node305", "Node306"]
    assert [node.instance for node in found.inventory.members.values()] == ["I21", "I22", "I25", "I34", "I35", "I36"]
    assert (found.fabric.paths["Node205"], found.fabric.paths["Node304"]) == (("S2", "S1"), ("S3", "S1"))


async def test_embedded_models_are_found_by_bare_name(tmp_path):
    sizes = {}
    for path in EMBEDDED_MODELS.iterdir():
        found = await make_provider("test", {"modelFileName": path.name}, folder=tmp_path).discover(None)
        sizes[path.stem] = len(found.fabric.paths)
    assert sizes == {"small-tree": 6, "medium": 16, "nvl72": 72, "large": 288}


def test_names_that_yaml_would_convert_stay_as_typed():
    (group,) = parse_model(b"switches: {no: {switches: [007]}}\nblocks: [{switch: 007, nodes: [1e3, 010, on]}]", "m")
    assert (group.hosts, group.path) == (["1e3", "010", "on"], ("007", "no"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("switches: {a: {switches: [b]}, b: {switches: [a]}}\nblocks: [{switch: a, nodes: [n]}]", "part of a cycle"),
        ("blocks: [{switch: a, nodes: [n]}]", r"m: blocks\[0\]: the switch a is unknown"),
        ("switches: {a: }\nblocks: [{switch: a}]", "has no hosts"),
        ("switches: {a: }", "declares no hosts"),
        ("blocks: [{nodes: ['a[1-400000]']}, {nodes: ['b[1-400000]']}]", "too many hosts"),
        (f"blocks: [{{nodes: ['a[1-9999]'], labels: {{a: {'x' * 30_000}}}}}]", "inherit over 256 MiB"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_model(text.encode(), "m")
