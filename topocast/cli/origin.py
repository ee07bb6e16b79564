"""The options by which a command is told where its topology comes from: an INPUT, a config or a server."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from pipeline.clients import Clients
from topocast.cli.common import config_option, name_map_option, nodes_option
from topocast.cli.remote import Remote, access_options
from topocast.config.loading import DEFAULT_PATHS
from topocast.feed.inputs import InputOptions, read_input
from topocast.reports.origins import Look, look_at_config, look_at_input, prepared_config


class Origin(Struct, frozen=True):
    argument: str | None
    config_path: Path | None
    server: str | None
    nodes: str | None
    access: dict[str, Path | None]
    node_name_map: str | None = None

    def remote(self) -> Remote:
        assert self.server is not None
        return Remote(self.server, **self.access)

    async def look(self, clients: Clients) -> Look:
        """For an INPUT or a config."""
        if self.argument is not None:
            source = read_input(self.argument, InputOptions.read(self.nodes, self.node_name_map))
            source.options.warn_if_unused(source)
            return await look_at_input(source, clients)
        return await look_at_config(prepared_config(self.config_path), clients)

    def activity(self) -> str:
        return f"Reading {self.argument}" if self.argument else "Asking the server" if self.server else "Discovering"


def origin_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes them to the command as one argument, `origin`."""

    @click.argument("argument", metavar="[INPUT]", required=False)
    @config_option
    @click.option("--server", metavar="URL", help="A running topocast, such as http://localhost:49021.")
    @nodes_option
    @name_map_option
    @access_options
    @wraps(command)
    def with_origin(
        argument: str | None, config_path: Path | None, server: str | None, nodes: str | None, **options: Any
    ) -> None:
        origins = sum(origin is not None for origin in (argument, config_path, server))
        if not origins and not any(path.exists() for path in DEFAULT_PATHS):
            raise click.UsageError("say what to show: INPUT, -c FILE or --server URL")
        if origins > 1:
            raise click.UsageError("give only one of INPUT, -c FILE and --server URL")
        if nodes is not None and argument is None:
            raise click.UsageError("--nodes limits an INPUT; to ask about one node, use --node")
        if (name_map := options.pop("node_name_map")) is not None and argument is None:
            raise click.UsageError("--node-name-map goes with an INPUT; in a config, set the parameter nodeNameMap")
        access = {name: options.pop(name) for name in ("token_file", "ca_file", "cert_file", "key_file")}
        command(origin=Origin(argument, config_path, server, nodes, access, name_map), **options)

    return with_origin
