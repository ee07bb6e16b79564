"""A request for a topology, in Topograph's form."""

from typing import Any

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.text import one_line
from stages.discovery.inventory.fixed import NodeGroup
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from topocast.config.settings import Settings, with_defaults

# Credentials outlive their request, so that they can be masked, and every message is searched for them.
MAX_CREDENTIALS_LENGTH = 64 << 10


class ProviderRequest(Params, frozen=True):
    name: str = ""
    creds: dict[str, Any] | None = None
    params: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if len(str(self.creds)) > MAX_CREDENTIALS_LENGTH:
            raise InputError(f"creds is larger than the limit of {MAX_CREDENTIALS_LENGTH >> 10} KiB")


class EngineRequest(Params, frozen=True):
    name: str = ""
    params: dict[str, Any] | None = None


class Request(Params, frozen=True):
    provider: ProviderRequest = ProviderRequest()
    engine: EngineRequest = EngineRequest()
    nodes: list[NodeGroup] = []

    def completed(self, settings: Settings) -> "Request":
        """With the config's defaults filled in and both names checked. The messages are Topograph's."""
        provider, engine = self.provider.name or settings.provider_name, self.engine.name or settings.engine
        for registry, name in ((PROVIDERS, provider), (ENGINES, engine)):
            if not name and registry is PROVIDERS and settings.providers:
                if self.provider.params or self.provider.creds:
                    raise InputError(
                        "the config has several providers; name the one that provider.params or creds are for"
                    )
                continue
            if not name:
                raise InputError(f"no {registry.kind} given for topology request")
            if name not in registry:
                raise InputError(f"unsupported {registry.kind} {one_line(name)}")
        return Request(
            ProviderRequest(
                provider,
                self.provider.creds,
                _merged(self.provider.params, settings.params_for(provider) if provider else {}),
            ),
            EngineRequest(engine, _merged(self.engine.params, settings.engine_params)),
            self.nodes,
        )


def _merged(params: dict[str, Any] | None, defaults: dict[str, Any]) -> dict[str, Any] | None:
    # Absent parameters give another request ID than empty ones.
    return with_defaults(params or {}, defaults) if defaults else params
