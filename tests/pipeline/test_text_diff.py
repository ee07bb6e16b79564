import difflib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.model.text_diff import unified_diff
from stages.sink.file_engine import TextChange

LINES = st.lists(st.sampled_from("abcdefghijklmnop"), max_size=40)


def patched(old, diff):
    new, done = [], 0
    for line in diff[2:]:
        if header := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(header[1]) - (not header[2])
            new, done = new + old[done:start], start
            continue
        if line[0] != "+":
            assert old[done] == line[1:]
            done += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[done:]


@given(LINES, LINES, LINES, LINES)
def test_the_diff_turns_the_old_text_into_the_new(start, old, new, end):
    old, new = start + old + end + old, start + new + end
    assert patched(old, unified_diff(old, new, "a", "b")) == new


@pytest.mark.parametrize(
    "new", ["", "a", "abcdefghijklmnop", "Xbcdefghijklmnop", "aXcdefghYjklmnp", "abcdefgXhijklmnopq"]
)
def test_it_reads_as_difflibs_does(new):
    for pair in (("abcdefghijklmnop", new), (new, "abcdefghijklmnop")):
        assert unified_diff(*pair, "a", "b") == list(difflib.unified_diff(*pair, "a", "b", lineterm=""))


def test_the_work_grows_with_the_lines_and_not_with_their_square():
    class Line(str):
        __slots__ = ()
        looks = 0

        def __hash__(self):
            Line.looks += 1
            return str.__hash__(self)

    old = [Line(f"block {n}") for n in range(20_000)]
    new = [line if n % 2 else Line(f"{line} changed") for n, line in enumerate(old)]
    diff = unified_diff(old, new, "a", "b")
    assert Line.looks < 20 * len(old)
    assert sum(line.startswith("-block") for line in diff) == 10_000
    assert TextChange("b", "\n".join(old).encode(), "\n".join(new).encode()).describe().split("\n")[1:] == diff[1:]
