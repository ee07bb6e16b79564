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


def run_session(session, folder, rewrite=str):
    """Run each `$` line. Its output must be what follows it, where a line of dots stands for any lines."""
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", rewrite(session), re.MULTILINE):
        path = {"PATH": f"{Path(TOPOCAST).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(command, shell=True, cwd=folder, env=os.environ | path, capture_output=True, text=True)
        pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line + "\n") for line in expected.splitlines())
        assert done.returncode == 0 and re.fullmatch(pattern, done.stdout), f"{command}\n{done.stdout}{done.stderr}"
