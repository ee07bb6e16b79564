import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import click
import msgspec

from bench.figures import Figure, Skipped
from bench.rows import ONLY_WHEN_NAMED, ROWS
from bench.sizes import FULL, SMALL


class Result(msgspec.Struct, frozen=True):
    figures: list[Figure]
    load_average: float
    skipped: str | None = None


@click.command(epilog=f"The rows are {', '.join(ROWS)}.", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("--small", is_flag=True, help="Tiny inputs and few runs. Only the counts mean anything.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
def main(rows: tuple[str, ...], small: bool, as_json: bool) -> None:
    """Measure each ROW; by default all but the ten-minute soak. The exit code is 1 if a count is wrong."""
    results = {}
    for row in rows or [row for row in ROWS if row not in ONLY_WHEN_NAMED]:
        click.echo(f"measuring {row}", err=True)
        load = os.getloadavg()[0]
        with TemporaryDirectory(prefix="topocast-bench-") as folder:
            try:
                results[row] = Result(anyio.run(ROWS[row], SMALL if small else FULL, Path(folder)), load)
            except Skipped as lacking:
                results[row] = Result([], load, str(lacking))
    document = {"machine": _machine(), "size": "small" if small else "full", "rows": results}
    click.echo(msgspec.json.format(msgspec.json.encode(document)) if as_json else f"{_machine()}\n\n{_table(results)}")
    sys.exit(any(figure.is_count and not figure.holds for result in results.values() for figure in result.figures))


def _machine() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    return f"{len(os.sched_getaffinity(0))} cores of {model or platform.machine()}, Python {platform.python_version()}"


def _table(results: dict[str, Result]) -> str:
    lines = [["Row", "Figure", "Measured", "Baseline", "Ratio", "Target", ""]]
    for row, result in results.items():
        lines += ([row, *_cells(figure)] for figure in result.figures)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*table, *(f"{row} was skipped: {one.skipped}" for row, one in results.items() if one.skipped)])


def _cells(figure: Figure) -> list[str]:
    def amount(value: float) -> str:
        return f"{f'{value:,.0f}' if value >= 100 else f'{value:.3g}'} {figure.unit}".rstrip()

    return [
        figure.name,
        amount(figure.value),
        "" if figure.baseline is None else f"{amount(figure.baseline)}, {figure.baseline_name}",
        "" if figure.ratio is None else f"{figure.ratio:.2f}",
        figure.target,
        {None: "", True: "holds", False: "WRONG" if figure.is_count else "MISSED"}[figure.holds],
    ]


if __name__ == "__main__":
    main(prog_name="scripts/bench")
