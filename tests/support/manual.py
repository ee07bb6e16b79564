"""Reads the manual's pages, and runs their console sessions."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.program import ROOT, TOPOCAST

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def blocks(page, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [re.sub(rf"(?m)^{indent}", "", text) for indent, text in found]


def configs(page):
    return [block for block in blocks(page, "yaml") if block.startswith("# topocast config\n")]


def commands(page):
    """Each command of the page's `sh` and `console` blocks in order, with its output if the page shows that."""
    found = []
    for indent, language, text in re.findall(r"(?ms)^( *)```(sh|console)\n(.*?)^ *```", page.read_text()):
        text = re.sub(rf"(?m)^{indent}", "", text)
        if language == "console":
            found += _session(text)
        else:
            # A line that sets a variable goes with the next one.
            found += [(line, None) for line in re.findall(r"(?m)^(?:\w+=\$\(.*\n)?[^#\n](?:.*\\\n)*.*", text)]
    return found


def _session(text):
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)


def run_command(command, expected, folder, path=Path(TOPOCAST).parent):
    """In `expected`, a line of dots stands for any lines, and dots within a line for any text."""
    env = os.environ | {"PATH": f"{path}{os.pathsep}{os.environ['PATH']}"}
    shell = ["bash", "-o", "pipefail", "-c", command]
    done = subprocess.run(shell, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    lines = ["..."] if expected is None else expected.splitlines()
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n" for line in lines
    )
    # These exit with 3 when they find something, and the page then shows what.
    is_good = done.returncode == 0 or (done.returncode == 3 and re.search("topocast (check|status)", command))
    output = done.stdout if done.stdout.endswith("\n") or not done.stdout else done.stdout + "\n"
    assert is_good and re.fullmatch(pattern, output), f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_session(session, folder, rewrite=str):
    """Run each `$` line. Its output must be what follows it."""
    for command, expected in _session(rewrite(session)):
        run_command(command, expected, folder)
