"""Rewrites the manual's generated tables. With `--check`, it names the pages that are stale instead.

A table is generated if a comment such as `<!-- metrics -->` stands above it. Commands and metrics come wholly from
the code. For keys and kinds the code gives the rows, their order and the defaults, and the last cell is written in
the page: a new key gets an empty one, which `--check` refuses, and the row of a key that has gone is dropped.
"""

import gc
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
from prometheus_client.core import Metric as Family

from pipeline import conditions
from pipeline.model import problems
from pipeline.runtime.status import Board
from pipeline.telemetry.metrics import Metric
from topocast.cli import GROUPS, cli

ROOT = Path(__file__).parents[1]
_TABLE = re.compile(r"(?m)^<!-- (\w+)(.*?) -->\n((?:\|.*\n)*)")
# Options that at least this many commands share are described once.
_SHARED_BY = 4

Row = list[str]
Schema = dict[str, Any]


def _ticked(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _leaves(schema: Schema, path: str = "") -> Iterator[tuple[str, str]]:
    """Each key that holds no others, with its default."""
    inner: list[tuple[str, str]] = []
    for option in schema.get("anyOf", [schema]):
        for name, value in option.get("properties", {}).items():
            inner += _leaves(value, f"{path}.{name}".removeprefix("."))
        for suffix, key in (("[]", "items"), (".*", "additionalProperties")):
            if isinstance(option.get(key), dict) and "properties" in option[key]:
                inner += _leaves(option[key], path + suffix)
    default = json.dumps(schema["default"]).strip('"') if "default" in schema else ""
    yield from inner or [(path, default)] * bool(path)


def _key_rows(schema: Schema, meanings: dict[str, str]) -> Iterator[tuple[str, str]]:
    """A row for a section stands for each key inside it that its meaning names."""
    for path, default in _leaves(schema):
        sections = [path[: found.start()] for found in re.finditer(r"[.\[]", path)]
        name = re.compile(rf"\b{re.escape(path.rpartition('.')[2])}\b")
        covering = [section for section in sections if name.search(meanings.get(section, ""))]
        yield (covering[-1], "") if covering and path not in meanings else (path, default)


def keys(names: list[str], meanings: dict[str, str]) -> list[Row]:
    """Of the config, or of the components that are named, such as `provider.aws`."""
    schema = json.loads((ROOT / "config/config.schema.json").read_text())
    users, defaults = defaultdict[str, dict[str, None]](dict), defaultdict[str, dict[str, None]](dict)
    for name in names or [""]:
        for key, default in _key_rows(schema["$defs"][name] if name else schema, meanings):
            users[key][name.partition(".")[2]] = defaults[key][default] = None
    rows = [["Parameter" if names else "Key", "For", "Default", "Meaning"]]
    for key, named in users.items():
        owners = "All" if len(named) == len(names) else _ticked(named)
        rows.append([f"`{key}`", owners, _ticked(filter(None, defaults[key])), meanings.get(key, "")])
    wanted = [True, len(names) > 1, any(row[2] for row in rows[1:]), True]
    return [[cell for cell, is_wanted in zip(row, wanted, strict=True) if is_wanted] for row in rows]


def attention(_names: list[str], meanings: dict[str, str]) -> list[Row]:
    return [["Kind", "What it means, and what to do"], *_kinds(conditions.KINDS, meanings)]


def faults(_names: list[str], meanings: dict[str, str]) -> list[Row]:
    return [["Kind", "Means"], *_kinds(problems.KINDS, meanings)]


def _kinds(kinds: Iterable[str], meanings: dict[str, str]) -> list[Row]:
    return [[f"`{kind}`", meanings.get(kind, "")] for kind in kinds]


def _commands() -> Iterator[tuple[str, str, click.Command]]:
    for group in GROUPS.values():
        for name, summary in group.items():
            command = cli.get_command(click.Context(cli), name)
            assert command
            yield name, summary, command


def commands(*_: object) -> list[Row]:
    rows = [["Command", "Does"]]
    for name, summary, command in _commands():
        arguments = [
            one.make_metavar(click.Context(command)) for one in command.params if isinstance(one, click.Argument)
        ]
        rows.append([f"`{' '.join([name, *arguments])}`", summary.removesuffix(".")])
    return rows


def options(*_: object) -> list[Row]:
    users = defaultdict[tuple[str, str], list[str]](list)
    for name, _summary, command in _commands():
        for option in command.params:
            if isinstance(option, click.Option) and option.help and not option.hidden:
                choices = ", ".join(getattr(option.type, "choices", ()))
                spelling = " ".join(filter(None, (max(option.opts, key=len), option.metavar))).replace("|", "\\|")
                text = f"One of {choices}. {option.help}" if choices else option.help
                if type(option.default) in (str, int, float) and option.default != "" and "Default" not in text:
                    text += f" Default: {option.default}"
                users[spelling, text.removesuffix(".")].append(name)
    shared_first = sorted(users.items(), key=lambda row: len(row[1]) < _SHARED_BY)
    return [["Option", "Of", "Meaning"], *([f"`{key}`", ", ".join(names), text] for (key, text), names in shared_first)]


def metrics(*_: object) -> list[Row]:
    from stages.discovery.registry import PROVIDERS
    from topocast.http.domain_metrics import domain_families
    from topocast.http.metrics import BoardCollector

    for name in PROVIDERS.names():
        PROVIDERS.load(name)
    # The command line freezes what it imports, which hides it from the collector.
    gc.unfreeze()
    found = [(one.kind.lower(), *one.declared) for one in gc.get_objects() if type(one) is Metric]
    board = Board()
    idle: Any = SimpleNamespace(board=board, feeds=None, is_leader=False, results=SimpleNamespace(pending=()))
    families: Iterable[Family] = BoardCollector(idle, domain_families(board.topology, None)).collect()
    found += [(one.type, one.name, one.documentation, one._labelnames) for one in families]
    rows = [
        [f"`{name}{'_total' * (kind == 'counter')}`", _ticked(labels), text[:-1]] for kind, name, text, labels in found
    ]
    return [["Metric", "Labels", "Meaning"], *sorted(rows)]


_TABLES = {table.__name__: table for table in (keys, attention, faults, commands, options, metrics)}


def rewritten(page: str) -> str:
    def table(found: re.Match[str]) -> str:
        meanings = dict(re.findall(r"(?m)^\| `(\S+)` .*\| ([^|\n]*) \|$", found[3]))
        head, *rows = _TABLES[found[1]](found[2].split(), meanings)
        lines = (f"| {' | '.join(row)} |".replace("|  |", "| |") for row in (head, ["---"] * len(head), *rows))
        return f"<!-- {found[1]}{found[2]} -->\n" + "".join(f"{line}\n" for line in lines)

    return _TABLE.sub(table, page)


def main(*, check: bool) -> list[str]:
    complaints = []
    for path in sorted((ROOT / "docs").rglob("*.md")):
        name, old = path.relative_to(ROOT), path.read_text()
        if (new := rewritten(old)) != old:
            if check:
                complaints.append(f"{name} is stale; run scripts/reference.py")
            else:
                path.write_text(new)
        tables = "".join(found[3] for found in _TABLE.finditer(new))
        complaints += [f"{name}: say what {key} means" for key in re.findall(r"(?m)^\| (`\S+`).*\| \|$", tables)]
    return complaints


if __name__ == "__main__":
    sys.exit("\n".join(main(check=sys.argv[1:] == ["--check"])) or None)
