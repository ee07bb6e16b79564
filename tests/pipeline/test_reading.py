from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta

from pipeline.errors import InputError
from pipeline.formats.documents import load_document, with_json_types
from pipeline.formats.duration import Duration, parse_duration
from pipeline.formats.params import Params, convert

CLEAN = "name: 007\nsizes: [2, 4]\nlabels:\n  no: 1e3\n"


class Sample(Params, frozen=True):
    name: str = ""
    sizes: list[Annotated[int, Meta(ge=1)]] = []
    labels: dict[str, str] = {}
    dry_run: bool = False
    every: Duration = Duration(1)
    mode: Literal["a", "b"] | None = None


def read(data):
    return convert(load_document(data if isinstance(data, bytes) else data.encode(), "f.yaml"), Sample)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        f"# note\n---\n{CLEAN}---\n",
        CLEAN.replace("name", "NAME").replace("sizes", "Sizes"),
        '{\n\t"name": "007",\n\t"sizes": ["2", 4.0],\n\t"labels": {"no": "1e3"},\n\t"mode": null\n}',
        '---\n// why\n{\n\t# so\n\t"name": "007", "sizes": [2, 4], "labels": {"no": "1e3"}\n}',
        "base: &b {name: 007, sizes: [1]}\n<<: *b\nsizes: [2, 4]\nlabels: {no: 1e3}",
    ],
)
def test_an_ordinary_file_reads_as_a_clean_one_and_names_stay_as_typed(data):
    assert read(data) == Sample("007", [2, 4], {"no": "1e3"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["é", "café", "Salle câblée", "São Paulo, Zürich", "p§ßÄ", "5 µm", "\u201ca\u201d €"])
def test_a_short_file_with_a_few_accents_keeps_them(name, encoding):
    assert read(f"name: {name}\n".encode(encoding)).name == name


def bomb():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("name: a\n\nname: b", 'f.yaml, line 3: the key "name" is given twice'),
        ('{"name": "a",\n"name": "b"}', 'f.yaml, line 2: the key "name" is given twice'),
        ("name: a\nName: b", "name: is given twice, in different case"),
        ("name: a\n---\nname: b", "line 2: a second document"),
        ("sizes: [n[1-4]]", "put a host list in quotes"),
        (CLEAN.encode("utf-16")[:-1], "f.yaml is not text, or is cut off"),
        ("a: 1\nb: \x01", "line 2: a control character"),
        ("```yaml\nname: a", "remove the Markdown fence"),
        ("name:\u00a0a\nsizes: [1]", "line 1 has a non-breaking space"),
        ("name: *x", "no anchor"),
        (bomb(), "more than 1,000,000 values"),
        ("[" * 100_000, "line 1: .*nest"),
        ("[" * 70 + "]" * 70, "nested more than 64"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested more than 64"),
        ("sizes: [4.9]", r"sizes\[0\]: expected a whole number"),
        ("sizes: [0]", "expected at least 1"),
        ("sizes: 2,4", "sizes: expected a list"),
        ("dryRun: maybe", "dryRun: expected true or false"),
        ("mode: c", "expected one of a, b"),
        ("name: [a]", "name: expected text, got a list"),
    ],
)
def test_an_ambiguous_or_hostile_file_gets_a_message(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_a_syntax_error_does_not_quote_the_line():
    with pytest.raises(InputError) as raised:
        read("token: hunter2: {")
    assert "hunter2" not in str(raised.value)


def test_json_types_come_back_for_request_ids():
    document = load_document(b"{a: 2, b: '2', c: true, d: 007, e: [1.5, null]}", "f")
    assert with_json_types(document) == {"a": 2, "b": "2", "c": True, "d": "007", "e": [1.5, None]}


@pytest.mark.parametrize(("text", "seconds"), [("15s", 15), ("1m30s", 90), ("500ms", 0.5), ("1.5h", 5400), ("0", 0)])
def test_go_durations(text, seconds):
    assert parse_duration(text) == seconds


@given(st.text("0123456789.hmsnu+- e"))
def test_any_duration_is_read_or_refused(text):
    try:
        assert 0 <= parse_duration(text) < 1e17
    except InputError as error:
        assert "is not a duration" in str(error)


@given(st.binary(max_size=40) | st.text("ab1:-[]{},&*<!|>?#%\"'\\ \n\t", max_size=40).map(str.encode))
def test_any_document_is_read_or_refused(data):
    try:
        assert isinstance(read(data), Sample)
    except InputError as error:
        assert str(error)


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("shape", "good", "expected", "bad"),
    [
        (Path, "a/b", Path("a/b"), ""),
        (set[int], ["1", 1], {1}, ["x"]),
        (Annotated[frozenset[str], Meta(min_length=2)], ["a", "b"], {"a", "b"}, ["a", "a"]),
        (tuple[int, str], ["1", 2], (1, "2"), [1]),
        (Annotated[int, Meta(lt=10)], 9, 9, 99),
        (Annotated[int, Meta(multiple_of=4)], 8, 8, 9),
        (Annotated[str, Meta(min_length=3)], "abc", "abc", "ab"),
        (Annotated[dict[int, str], Meta(max_length=1)], {"1": "a"}, {1: "a"}, {"1": "a", "2": "b"}),
        (Colour, "red", Colour.RED, "blue"),
    ],
)
def test_a_plugins_types_and_bounds_are_honoured(shape, good, expected, bad):
    assert convert(good, shape, "key") == expected
    with pytest.raises(InputError, match=r"^key"):
        convert(bad, shape, "key")
