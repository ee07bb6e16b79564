import re
import shlex

import click
import pytest
from click.testing import CliRunner

from tests.support.manual import PAGES, blocks, configs
from tests.support.program import ROOT
from topocast.cli import cli

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
CONFIGS = {
    **{f"{page.relative_to(ROOT)}-{n}": text for page in PAGES for n, text in enumerate(configs(page))},
    **{path.name: path.read_text() for path in sorted((ROOT / "config/examples").glob("*.yaml"))},
}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_is_valid(name, tmp_path, monkeypatch):
    # The files that a config names are the reader's to supply.
    monkeypatch.setattr("topocast.config.loading._load_credentials", lambda _path: {})
    monkeypatch.setenv("NFD_NAMESPACE", "node-feature-discovery")
    (tmp_path / "config.yaml").write_text(CONFIGS[name])
    result = CliRunner().invoke(cli, ["validate", "-c", str(tmp_path / "config.yaml")])
    assert result.exit_code == 0, result.output


def test_a_config_cannot_escape_that_check():
    unmarked = [
        page.name
        for page in PAGES
        for block in blocks(page, "yaml")
        if re.search(r"(?m)^(sinks|providers?|overrides|http|cabling|guard):", block)
        and not re.match(r"# (topocast config|\S*\.yaml)\n", block)
    ]
    assert not unmarked


@each_page
def test_every_command_and_option_exists(page):
    shell = "".join(blocks(page, "sh") + blocks(page, "console"))
    lines = re.findall(r"(?m)^(?:\$ |sudo )?(?:scripts/)?topocast (.*)", shell)
    for line in [*lines, *re.findall(r"`topocast ([^`]*)`", page.read_text())]:
        words = shlex.split(line.split(" | ")[0], comments=True)
        if words[0].startswith("-") and words[0] != "--version":
            words.insert(0, "serve")
        context = click.Context(cli)
        command = cli if words[0] == "--version" else cli.get_command(context, words[0])
        assert command, line
        known = {option for param in command.get_params(context) for option in param.opts}
        assert {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


@each_page
def test_every_link_and_path_leads_somewhere(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / target).resolve() if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for path in re.findall(r"`((?:config|docs|tests|scripts|stages|pipeline|bench)/[\w./-]*)[`:]", text):
        assert (ROOT / path).exists(), path


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop()) not in reached:
            reached.add(page)
            waiting += [(page.parent / link).resolve() for link in re.findall(r"\]\(([\w./-]+\.md)", page.read_text())]
    assert reached == set(PAGES)
