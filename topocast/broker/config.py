"""The broker's config file. Topograph's is a subset."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from pipeline.clients.files import read_bytes
from pipeline.errors import InputError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES, load_document
from pipeline.formats.duration import Duration
from pipeline.formats.params import Params, convert
from pipeline.telemetry.logs import log
from topocast.config.loading import blamed_on
from topocast.config.providers import ProviderChoice

DEFAULT_PATHS = (Path("/etc/topocast/broker.yaml"), Path("/etc/topograph/node-data-broker-config.yaml"))


class BrokerSettings(Params, frozen=True):
    provider: str | ProviderChoice
    healthz_port: Annotated[int, Meta(ge=1, le=65535)] = 8080
    healthz_host: str = ""
    refresh_interval: Duration = Duration(30)
    # The ID of the installation whose `prune --all` removes the annotations.
    installation: Annotated[str, Meta(pattern="^([0-9a-f]{10})?$")] = ""

    def __post_init__(self) -> None:
        if self.refresh_interval < 0.1:
            raise InputError("refreshInterval must be at least 100ms")

    @property
    def provider_name(self) -> str:
        return self.provider if isinstance(self.provider, str) else self.provider.name

    @property
    def provider_params(self) -> dict[str, Any]:
        return {} if isinstance(self.provider, str) else self.provider.params


class BrokerConfig(Struct, frozen=True):
    settings: BrokerSettings
    path: Path


def load_broker_config(given: Path | None) -> BrokerConfig:
    if not (path := given or next(filter(Path.exists, DEFAULT_PATHS), None)):
        raise InputError(f"there is no config at {' or '.join(map(str, DEFAULT_PATHS))}; name one with -c FILE")
    document = load_document(read_bytes(path, MAX_DOCUMENT_BYTES), str(path))
    unknown: list[str] = []
    with blamed_on(path):
        settings = convert(document, BrokerSettings, unknown=unknown)
    for warning in unknown:
        log.warning(f"{path}: {warning}")
    return BrokerConfig(settings, path)
