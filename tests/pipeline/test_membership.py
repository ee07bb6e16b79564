import pytest

from pipeline.model.changes import compare_by_members
from pipeline.model.topology import Node, Topology


def topology(text, field):
    """Words such as `leaf/spine:abc`, in which each letter after the colon is a node."""
    groups = (word.split(":") for word in text.split())
    value = {"path": lambda name: tuple(name.split("/")), "domain": str}[field]
    return Topology({node: Node(node, **{field: value(name)}) for name, nodes in groups for node in nodes})


def moved(old, new, field="path", **options):
    changes = compare_by_members(topology(old, field), topology(new, field), **options)
    return "".join(move.node for move in changes.moved)


@pytest.mark.parametrize(
    ("old", "new", "nodes"),
    [
        pytest.param("1/t:abc 2/t:def", "2/u:abc 1/u:def", "", id="names swapped"),
        pytest.param("1/t:abc 2/t:def", "x/u:ab y/u:cdef", "c", id="one node"),
        pytest.param("1/t:ab 2/t:cd", "1/t:ad 2/t:cb", "bd", id="a tie goes by name"),
        pytest.param("1/t:abcde", "x/u:abc y/u:de", "de", id="split"),
        pytest.param("1/t:abc 2/t:de", "x:abcde", "de", id="merged"),
        pytest.param("1/p:ab 2/p:c 3/q:de", "x/r:ab y/s:c z/s:de", "c", id="a leaf under another spine"),
        pytest.param("1/t:abc 2/t:de", "x:abc y:de", "de", id="parted from the root"),
        pytest.param("1/p/t:ab 2/p/t:cd 3/t:e", "x/q/u/v:ab y/q/u/v:cd z/r/u/v:e", "", id="switches that add nothing"),
        pytest.param("1/t:abcd 2/t:ef", "x/u:a y/u:efgh", "", id="others came and went"),
    ],
)
def test_a_node_has_moved_only_if_it_changed_company(old, new, nodes):
    assert moved(old, new) == nodes


def test_pods_that_only_one_side_has_need_not_hide_a_wrong_leaf():
    flat, pods = "1/t:abc 2/t:de 3/t:fg 4/t:h", "w/p/u:ab x/p/u:cde y/q/u:fg z/q/u:h"
    assert (moved(flat, pods), moved(flat, pods, skip_extra_tiers=True)) == ("cfgh", "c")
    assert moved(pods, flat, skip_extra_tiers=True) == "c"


def test_domains_are_matched_by_members_too():
    assert moved("block1:abc block2:def", "nvl9:ab nvl3:cdef", "domain") == "c"
