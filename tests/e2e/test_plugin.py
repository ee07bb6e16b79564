"""A package made of the plugin page's code blocks works from a config."""

import ast
import os
import re
import sys
import tomllib

import yaml

from tests.support.program import ROOT, eventually, save, topocast
from topocast import plugin

PAGE = (ROOT / "docs" / "plugins.md").read_text()
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


def install(folder):
    """What an installer would leave: the module, and the entry points beside it."""
    package = tomllib.loads(BLOCKS["toml"])
    project, [module] = package["project"], package["tool"]["hatch"]["build"]["targets"]["wheel"]["include"]
    (record := folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info").mkdir(parents=True)
    save(folder / module, BLOCKS["python"])
    save(record / "METADATA", f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    sections = [
        f"[{group}]\n" + "".join(f"{name} = {place}\n" for name, place in entries.items())
        for group, entries in project["entry-points"].items()
    ]
    save(record / "entry_points.txt", "\n".join(sections))
    return {"PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{folder}"}


def test_the_example_imports_only_the_plugin_module_and_the_page_names_all_that_it_offers():
    parts = list(ast.walk(ast.parse(BLOCKS["python"])))
    imported = {part.module for part in parts if isinstance(part, ast.ImportFrom)}
    imported |= {name.name for part in parts if isinstance(part, ast.Import) for name in part.names}
    assert imported - sys.stdlib_module_names == {"topocast.plugin"}
    assert [name for name in plugin.__all__ if not re.search(rf"\b{name}\b", PAGE)] == []


def test_the_example_adds_an_engine_and_a_provider(serve, tmp_path):
    config, output = save(tmp_path / "site.yaml", BLOCKS["yaml"]), tmp_path / "nodes.csv"
    save(tmp_path / "racks.txt", BLOCKS["text"])
    assert "unsupported provider racks" in topocast("validate", "-c", config).stderr
    env = install(tmp_path / "site-packages")
    assert topocast("validate", "-c", config, env=env).returncode == 0
    assert "+gpu01,,leaf1 spine\n" in topocast("plan", "-c", config, env=env).stdout

    server = serve(yaml.safe_load(BLOCKS["yaml"]), env=env)
    server.settled()
    assert output.read_text() == "gpu01,,leaf1 spine\ngpu02,,leaf2 spine\n"
    assert "csv  has a row" in topocast("show", "--server", server.url, "--node", "gpu01").stdout
    save(tmp_path / "racks.txt", BLOCKS["text"].replace("leaf2", "leaf1"))
    eventually(lambda: output.read_text() == "gpu01,,leaf1 spine\ngpu02,,leaf1 spine\n")
