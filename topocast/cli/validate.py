"""`topocast validate`: everything that `serve` checks before it starts, and unknown keys too."""

from pathlib import Path

import click

from pipeline.clients import Clients
from pipeline.errors import InputError
from pipeline.state.store import StateStore
from pipeline.text import counted, one_line
from topocast.cli.common import config_option, reported_errors
from topocast.config.loading import apply_environment, load_config_once
from topocast.config.security import load_security
from topocast.feed.wiring import Wiring


@click.command("validate")
@config_option
def command(config_path: Path | None) -> None:
    """Check a config without connecting to anything."""
    with reported_errors():
        config = load_config_once(config_path)
        apply_environment(config.settings)
        wiring = Wiring(config, Clients(), StateStore())
        feed = wiring.config_feed()
        load_security(config)
        if wiring.unknown_keys:
            raise InputError("\n".join(f"{config.path}: {problem}" for problem in wiring.unknown_keys))
    summary = "no sinks, so it discovers only on request"
    if feed and feed.sinks:
        sinks = f"{counted(len(feed.sinks), 'sink')} ({', '.join(sink.name for sink in feed.sinks)})"
        providers = f"provider{'s' * (len(feed.cluster.providers) > 1)} {feed.provider_names}"
        summary = f"{providers}; sources {', '.join(feed.sources) or 'none'}; {sinks}"
    click.echo(one_line(f"{config.path} is valid: {summary}"))
