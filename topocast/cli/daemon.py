"""The flags of the commands that run for ever. They take Topograph's, so that units and charts keep working."""

import logging

import click

from topocast import __version__

# The flags of Go's klog, which are accepted and have no effect.
_SWITCHES = {"add_dir_header", "alsologtostderr", "logtostderr", "one_output", "skip_headers", "skip_log_headers"}
_WITH_VALUE = {"log_backtrace_at", "log_dir", "log_file", "log_file_max_size", "stderrthreshold", "vmodule"}
_OURS = {"c": "--config", "config": "--config", "v": "-v"}

verbosity_option = click.option(
    "-v", "verbosity", type=int, default=3, metavar="N", help="0 logs only warnings; 4 and above, details too."
)


class DaemonCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        kept: list[str] = []
        words = iter(args)
        for word in words:
            name, equals, value = word.lstrip("-").partition("=") if word.startswith("-") else ("", "", "")
            if name == "version":
                click.echo(f"Version: {__version__}")
                ctx.exit()
            elif name in _OURS:
                kept += [_OURS[name], value] if equals else [_OURS[name]]
            elif name in _WITH_VALUE and not equals:
                next(words, None)
            elif name not in _SWITCHES | _WITH_VALUE:
                kept.append(word)
        return super().parse_args(ctx, kept)


def log_level(verbosity: int) -> int:
    return logging.WARNING if verbosity <= 0 else logging.DEBUG if verbosity >= 4 else logging.INFO
