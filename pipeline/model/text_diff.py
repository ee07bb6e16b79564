"""A unified diff in near-linear time. difflib's own matching takes minutes on a large cluster's file."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

_CONTEXT = 3
# Each round is a pass over the lines. What is unmatched after the last is shown as replaced, which is true if long.
_ROUNDS = 4

# The old lines that go, and the new lines that take their place.
_Edit = tuple[range, range]


def unified_diff(old: Sequence[str], new: Sequence[str], old_name: str, new_name: str) -> list[str]:
    """The lines of the diff, without line ends. There are none if the texts are equal."""
    hunks: list[list[_Edit]] = []
    for edit in _edits(old, new, range(len(old)), range(len(new)), _ROUNDS):
        if not hunks or edit[0].start - hunks[-1][-1][0].stop > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(edit)
    lines = [line for hunk in hunks for line in _hunk(old, new, hunk)]
    return [f"--- {old_name}", f"+++ {new_name}", *lines] if lines else []


def _edits(old: Sequence[str], new: Sequence[str], gone: range, come: range, rounds: int) -> Iterator[_Edit]:
    """Patience diff: match the lines that each side has once, then look between them."""
    while gone and come and old[gone[0]] == new[come[0]]:
        gone, come = gone[1:], come[1:]
    while gone and come and old[gone[-1]] == new[come[-1]]:
        gone, come = gone[:-1], come[:-1]
    if gone and come and rounds and (anchors := _anchors(_unique(old, gone), _unique(new, come))):
        for (a, b), (next_a, next_b) in pairwise([(gone.start - 1, come.start - 1), *anchors, (gone.stop, come.stop)]):
            yield from _edits(old, new, range(a + 1, next_a), range(b + 1, next_b), rounds - 1)
    elif gone or come:
        yield gone, come


def _unique(lines: Sequence[str], span: range) -> dict[str, int]:
    counts = Counter(lines[span.start : span.stop])
    return {lines[index]: index for index in span if counts[lines[index]] == 1}


def _anchors(old: dict[str, int], new: dict[str, int]) -> list[tuple[int, int]]:
    """The positions of the most shared lines that are in the same order on both sides."""
    # For each length, the lowest new position that ends a rising run of that length.
    ends: list[int] = []
    previous: dict[int, int] = {}
    old_position = {new[line]: index for line, index in old.items() if line in new}
    for position in old_position:
        length = bisect_left(ends, position)
        previous[position] = ends[length - 1] if length else -1
        ends[length : length + 1] = [position]
    anchors, position = [], ends[-1] if ends else -1
    while position >= 0:
        anchors.append((old_position[position], position))
        position = previous[position]
    return anchors[::-1]


def _hunk(old: Sequence[str], new: Sequence[str], edits: Sequence[_Edit]) -> Iterator[str]:
    first, last = edits[0], edits[-1]
    before, after = min(_CONTEXT, first[0].start), min(_CONTEXT, len(old) - last[0].stop)
    shown = [range(first[side].start - before, last[side].stop + after) for side in (0, 1)]
    yield f"@@ -{_span(shown[0])} +{_span(shown[1])} @@"
    done = shown[0].start
    for gone, come in edits:
        yield from (f" {line}" for line in old[done : gone.start])
        yield from (f"-{old[index]}" for index in gone)
        yield from (f"+{new[index]}" for index in come)
        done = gone.stop
    yield from (f" {line}" for line in old[done : shown[0].stop])


def _span(lines: range) -> str:
    return str(lines.stop) if len(lines) == 1 else f"{lines.start + bool(lines)},{len(lines)}"
