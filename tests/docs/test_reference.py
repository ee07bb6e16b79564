"""The manual's generated tables say what the code does."""

import json
import re
import runpy
import subprocess
import sys

from pipeline.model import problems
from tests.support.manual import PAGES
from tests.support.program import ROOT

SCRIPT = ROOT / "scripts/reference.py"


def test_no_generated_table_is_stale_or_lacks_a_meaning():
    done = subprocess.run([sys.executable, SCRIPT, "--check"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_code_gives_the_rows_and_defaults_and_the_page_the_meanings():
    page = "<!-- keys engine.kueue -->\n| `name` | `old` | Its name |\n| `gone` | | No more |\n"
    text = runpy.run_path(str(SCRIPT))["rewritten"](page)
    assert "| `name` | `topocast` | Its name |\n" in text
    assert re.search(r"\| `labelsFrom` \| +\| +\|\n", text)
    assert "gone" not in text


def test_every_component_has_a_table_of_parameters():
    listed = {
        name for page in PAGES for names in re.findall("<!-- keys(.*) -->", page.read_text()) for name in names.split()
    }
    shapes = json.loads((ROOT / "config/config.schema.json").read_text())["$defs"]
    described = [shapes[name] for name in listed]
    # Simulators and other names for one provider share their parameters.
    assert [name for name, shape in shapes.items() if "." in name and shape not in described] == []


def test_every_kind_of_problem_is_listed():
    source = "".join(path.read_text() for top in ("pipeline", "stages") for path in (ROOT / top).rglob("*.py"))
    raised = set(re.findall(r'(?:Problem|_problem|_about_cables)\(\s*"([a-z-]+)"', source))
    assert "bad-record" in raised
    assert raised <= set(problems.KINDS)
    assert [kind for kind in problems.KINDS if source.count(f'"{kind}"') < 2] == []
