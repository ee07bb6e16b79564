"""Results on stdout and progress on stderr. Colour is added only on a terminal, and text is never read as markup."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
import msgspec

from pipeline.text import printable

# For --exit-code. 1 and 2 are taken by errors.
EXIT_CHANGES = 3

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}

# A line is plain text, or pieces of text that each have a style.
Line = str | Sequence[tuple[str, str]]


def print_lines(lines: Iterable[Line]) -> None:
    coloured = is_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def piece(text: str, style: str) -> str:
        text = printable(text)
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if coloured and style and text else text

    texts = (printable(line) if isinstance(line, str) else "".join(piece(*part) for part in line) for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo("".join(f"{text}\n" for text in texts).encode(encoding, "backslashreplace"), nl=False)


def print_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    # JSON lets some control characters through. Inside its strings, an escape means the same.
    if not text.isascii() or "\x7f" in text:
        text = text.translate({ord(c): f"\\u{ord(c):04x}" for c in set(text) if printable(c) != c})
    click.echo(text.encode())


def is_terminal() -> bool:
    return sys.stdout.isatty()


def can_draw_lines() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def heading(text: str) -> list[Line]:
    return ["", [(text, "bold")]]


def table(rows: Sequence[Sequence[str]], styles: Sequence[str] = (), indent: str = "") -> Iterator[Line]:
    """Aligned columns. `styles` has one for each row."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)] if rows else []
    for number, row in enumerate(rows):
        text = "  ".join([*(cell.ljust(min(width, 80)) for cell, width in zip(row, widths, strict=False)), row[-1]])
        yield [(indent + text.rstrip(), styles[number] if styles else "")]


@contextmanager
def progress(what: str) -> Iterator[None]:
    """A spinner with the time taken, gone when the block ends."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as shown:
        shown.add_task(printable(what), total=None)
        yield
