"""What the broker takes from a provider.

It has no credentials, so it asks the provider's class who a Node is, and builds only one that looks at hardware.
"""

from msgspec import DecodeError

from pipeline.clients import Clients
from pipeline.clients.access import FileAccess
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.errors import UpstreamError
from pipeline.formats.params import convert
from pipeline.model.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION, Identity
from pipeline.runtime.components import ProviderContext
from pipeline.telemetry.logs import log
from stages.discovery.providers.clouds.base import CloudProvider, MetadataParams, MetadataProvider
from stages.discovery.providers.clouds.metadata import no_identity
from stages.discovery.providers.on_node import LooksOnNode, NodeFacts
from stages.discovery.registry import PROVIDERS
from topocast.broker.config import BrokerConfig
from topocast.config.loading import blamed_on

_WHERE = "provider.params"


class NodeProvider:
    def __init__(self, config: BrokerConfig, clients: Clients) -> None:
        name, params = config.settings.provider_name, config.settings.provider_params
        self._name, self._clients = name, clients
        self._hardware: LooksOnNode | None = None
        unknown: list[str] = []
        with blamed_on(config.path):
            with blamed_on("provider"):
                self._kind = kind = PROVIDERS.load(name)
            self._imds_url = (
                convert(params, MetadataParams, _WHERE).imds_url if issubclass(kind, MetadataProvider) else ""
            )
            if issubclass(kind, LooksOnNode):
                context = ProviderContext(name=name, clients=clients, files=FileAccess(config.path.absolute().parent))
                self._hardware = kind(convert(params, kind.params_type(), _WHERE, unknown), context)
        for warning in unknown:
            log.warning(f"{config.path}: {warning}")

    async def look(self, node: str) -> NodeFacts:
        return await self._hardware.look_on_node(node) if self._hardware else NodeFacts()

    async def identity_annotations(self, node: KubeNode) -> dict[str, str]:
        """Empty where the identity is someone else's to write."""
        found = await self._identify(node)
        if isinstance(found, Identity):
            written = {INSTANCE_ANNOTATION: found.instance, REGION_ANNOTATION: found.region}
            return {key: value for key, value in written.items() if value}
        if issubclass(self._kind, CloudProvider) and not self._kind.provider_id_scheme:
            log.warning(f"a Node cannot tell its instance on {self._name}; set nodeMetadata on the server")
            return {}
        raise UpstreamError(found)

    async def _identify(self, node: KubeNode) -> Identity | str:
        kind = self._kind
        if not issubclass(kind, MetadataProvider):
            return kind.identify_node(node)
        try:
            return await kind.own_identity(kind.metadata.at(self._imds_url), self._clients)
        except (ValueError, DecodeError) as error:
            raise UpstreamError(no_identity(error)) from error
