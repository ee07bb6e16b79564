"""Each guarantee in the manual names the tests that hold it."""

import re

from tests.support.program import ROOT


def test_each_guarantee_cites_tests_that_exist():
    rows = re.findall(r"(?m)^\| (\d+) \|(.*)", (ROOT / "docs/guarantees.md").read_text())
    cited = {number: re.findall(r"`(test_\w+)`", text) for number, text in rows}
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cited
    assert [number for number, tests in cited.items() if not tests] == []
    assert [test for tests in cited.values() for test in tests if f"def {test}(" not in sources] == []
