from hypothesis import given
from hypothesis import strategies as st

from pipeline.clients.kubernetes.names import is_label_value, label_value


def test_a_long_value_gets_topographs_hash():
    assert label_value("S3very-very-long-id-to-check-label-value-limits-of-63-characters") == "xf946c4acef2d5939"


def test_a_valid_value_is_kept_and_an_invalid_one_stays_readable():
    assert label_value("Leaf_1.a") == "Leaf_1.a"
    assert label_value("MF0;leaf 1:MQM/U1").startswith("MF0-leaf-1-MQM-U1-")
    assert len({label_value(text) for text in ("a:b", "a/b", "a b", "a-b", "a-b\n")}) == 5


@given(st.text(min_size=1, max_size=80))
def test_any_text_gives_a_valid_value(text):
    assert label_value(text)
    assert is_label_value(label_value(text))
