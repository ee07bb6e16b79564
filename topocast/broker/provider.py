"""The provider as the broker needs it: to say who a Node is, with no credentials and no endpoint."""

from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from pipeline.access import FileAccess
from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.components import Provider, ProviderContext
from pipeline.errors import InputError, UpstreamError
from pipeline.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION, Identity
from pipeline.reading.params import convert
from pipeline.telemetry.logs import log
from stages.discovery.providers.cloud import CloudProvider
from stages.discovery.providers.on_node import LooksOnNode
from stages.discovery.registry import PROVIDERS
from topocast.broker.config import BrokerConfig
from topocast.config import blamed_on


@runtime_checkable
class _AsksMetadata(Protocol):
    async def own_identity(self) -> Identity: ...


def node_provider(config: BrokerConfig, clients: Clients) -> Provider[Any]:
    name, params = config.settings.provider_name, config.settings.provider_params
    context = ProviderContext(name=name, clients=clients, files=FileAccess(config.path.absolute().parent))
    with blamed_on(config.path):
        with blamed_on("provider"):
            kind = PROVIDERS.load(name)
        unknown: list[str] = []
        with suppress(*([] if issubclass(kind, LooksOnNode) else [InputError])):
            provider = kind(convert(params, kind.params_type(), "provider.params", unknown), context)
            for warning in unknown:
                log.warning(f"{config.path}: {warning}")
            return provider
        # It insists on what only discovery uses. Identities need no more than the parameters that have defaults.
        optional = next(filter(_needs_nothing, kind.params_type().__mro__))
        provider = object.__new__(kind)
        Provider.__init__(provider, convert(params, optional, "provider.params"), context)
        return provider


def _needs_nothing(shape: type) -> bool:
    try:
        convert({}, shape)
    except InputError:
        return False
    return True


async def identity_annotations(provider: Provider[Any], node: KubeNode) -> dict[str, str]:
    """Empty where the identity is someone else's to write."""
    found = await provider.own_identity() if isinstance(provider, _AsksMetadata) else provider.identify_node(node)
    if isinstance(found, Identity):
        written = {INSTANCE_ANNOTATION: found.instance, REGION_ANNOTATION: found.region}
        return {key: value for key, value in written.items() if value}
    if isinstance(provider, CloudProvider) and not provider.provider_id_scheme:
        log.warning(f"a Node cannot tell its instance on {provider.context.name}; set nodeMetadata on the server")
        return {}
    raise UpstreamError(found)
