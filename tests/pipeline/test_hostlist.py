import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.model.hostlist import compress, count, expand
from pipeline.model.topology import is_host_name

# Few prefixes and small numbers, so that names meet in runs and differ in padding.
crowded = st.builds(
    lambda prefix, number, width: prefix + (str(number).zfill(width) if width else ""),
    st.sampled_from(["", "n", "r1n", "n-", "n0."]),
    st.integers(0, 12) | st.integers(97, 102) | st.integers(10**18 - 2, 10**18 + 1),
    st.integers(0, 4),
).filter(is_host_name)
arbitrary = st.from_regex(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,30}", fullmatch=True)


@settings(max_examples=200)
@given(st.lists(crowded | arbitrary, max_size=60))
def test_any_set_of_names_round_trips_whatever_its_order(names):
    text = compress(names)
    assert sorted(expand(text)) == sorted(set(names))
    assert compress(reversed(names)) == text


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("n01 n02 n3 n4", "n[01-02,3-4]"),
        ("gpu gpu1 gpu2 gpu3", "gpu,gpu[1-3]"),
        ("n8 n9 n10 n11 n2 n4 n5", "n[2,4-5,8-11]"),
        ("gpu1 gpu2 gpu1-ib", "gpu[1-2],gpu1-ib"),
        ("g098 g099 g100", "g[098-100]"),
        ("1101 1102", "[1101-1102]"),
    ],
)
def test_spelling(names, text):
    assert compress(names.split()) == text


def test_no_range_is_longer_than_slurm_allows():
    assert compress(f"n{number}" for number in range(70_000)) == "n[0-65535,65536-69999]"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
        ("a[1-2],b[09-10] c", "a1 a2 b09 b10 c"),
    ],
)
def test_reading(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    "text", ["n[1-", "n1]", "n[]", "n[3-1]", "n[a]", "n[[1]]", "n[1-999999999]", "[0-999]" * 3, "a[1]" * 300]
)
def test_malformed_and_huge_lists_are_refused(text):
    with pytest.raises(InputError, match="host list"):
        expand(text)


def test_random_text_is_expanded_or_refused():
    chance = random.Random(1)
    pieces = ["n", "r", "[", "]", "-", ",", " ", "\n", "0", "1", "07", "12", "9" * 19, "[1-3]", "[08-10,2]", "\u0663"]
    accepted = 0
    for _ in range(20_000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        try:
            names = expand(text, limit=200)
        except InputError:
            continue
        accepted += 1
        assert count(text) == len(names) <= 200
        assert not any(re.search(r"[\s,\[\]]|^$", name) for name in names), text
        assert set(expand(compress(names))) == set(names), text
    assert 2_000 < accepted < 18_000
