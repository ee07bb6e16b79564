import pytest

from pipeline.model.host_names import distinct_hosts, match_names


@pytest.mark.parametrize(
    ("spellings", "nodes", "matched", "ambiguous"),
    [
        ("a b", "a", {"a": "a"}, ""),
        ("A a.x A.X.", "a", {"A": "a", "a.x": "a", "A.X.": "a"}, ""),
        ("a", "A.x", {"a": "A.x"}, ""),
        ("a.y", "a.x", {}, ""),
        ("a.x a.y", "a", {}, "a"),
        ("a a.x a.y", "a", {"a": "a"}, ""),
        ("a.x a.y", "a a.x", {"a.x": "a.x", "a.y": "a"}, ""),
        ("a", "a.x a.y", {}, "a.x a.y"),
        ("a b", "a a.x", {"a": "a"}, ""),
        ("ab AB Ab", "ab AB", {"ab": "ab", "AB": "AB"}, ""),
        ("Ab", "ab AB", {}, "AB ab"),
        ("node10", "node1", {}, ""),
        ("10", "10.0.0.1", {}, ""),
    ],
)
def test_matching(spellings, nodes, matched, ambiguous):
    matches = match_names(spellings.split(), nodes.split())
    assert (matches.nodes, sorted(matches.ambiguous)) == (matched, ambiguous.split())


@pytest.mark.parametrize(
    ("spellings", "hosts"),
    [("b a a", "a b"), ("A a a.x", "a"), ("A.x a.x", "a.x"), ("a.x a.y", "a.x a.y"), ("UFM", "UFM")],
)
def test_each_host_is_listed_once(spellings, hosts):
    assert distinct_hosts(spellings.split()) == hosts.split()
    assert match_names(spellings.split(), hosts.split()).nodes.keys() == set(spellings.split())
