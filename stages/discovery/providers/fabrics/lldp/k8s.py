"""Provider `lldp-k8s`: each broker asks its host's lldpd and writes the answer on its Node."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import field
from msgspec.structs import replace

from pipeline.clients.command import run_command
from pipeline.clients.kubernetes.names import check_labels
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.errors import UpstreamError
from pipeline.formats.marks import CONFIG_ONLY, NodeSelector
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory, NodeKeys
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.fabrics.lldp.neighbours import QUERY_SECONDS, Neighbour, parse_neighbours, query
from stages.discovery.providers.fabrics.lldp.selection import NO_NEIGHBOUR, LldpParams, Selection, none_selected
from stages.discovery.providers.fabrics.lldp.switches import why_unsettled, without_stations
from stages.discovery.providers.on_node import LooksOnNode, NodeFacts, nodes_of

# Topograph's annotation has room for one switch's ID. The second holds every neighbour, with its name and port.
CHASSIS_ANNOTATION = "topograph.run/lldp-chassis-id"
SWITCHES_ANNOTATION = "topocast/lldp-switches"
RAILS_ANNOTATION = "topocast/nic-rails"

_MAX_OUTPUT_BYTES = 4 << 20
_INTERFACES = Path("/sys/class/net")


class KubernetesParams(LldpParams, frozen=True):
    node_selector: NodeSelector = {}
    rail_id: str = field(name="railID", default="")
    socket: Annotated[str, CONFIG_ONLY] = ""


class KubernetesProvider(Provider[KubernetesParams], LooksOnNode):
    uses_kubernetes = True

    def __init__(self, params: KubernetesParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        check_labels(params.node_selector, "nodeSelector")
        self._selection = Selection(params)
        if params.rail_id:
            self._selection.check_template(params.rail_id, "railID")

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        return NodeKeys(annotations=frozenset({CHASSIS_ANNOTATION, SWITCHES_ANNOTATION}))

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        nodes, reasons = await nodes_of(inventory, self.params.node_selector, self.context.clients)

        def read() -> Findings:
            answers = {**reasons, **{name: _reported(node) for name, node in nodes.items()}}
            # A broker that cannot look leaves its annotation alone, so a Node without one is not merely silent.
            return Findings(self._selection.findings(answers, inventory).fabric)

        return await compute(read, size=len(inventory.members))

    async def look_on_node(self, name: str) -> NodeFacts:
        done = await run_command(query(self.params.socket), timeout=QUERY_SECONDS, limit=_MAX_OUTPUT_BYTES)
        if not (neighbours := parse_neighbours(done.check().text)):
            raise UpstreamError(NO_NEIGHBOUR)
        selected = self._selection.of(neighbours)
        if reason := why_unsettled(without_stations(selected)):
            raise UpstreamError(reason)
        # Growing older must not cost a write to the Node.
        selected = [replace(neighbour, is_new=False) for neighbour in selected]
        chassis = {neighbour.chassis for neighbour in without_stations(selected) or selected}
        annotations = {
            CHASSIS_ANNOTATION: min(chassis) if len(chassis) == 1 else None,
            SWITCHES_ANNOTATION: msgspec.json.encode(selected).decode() if selected else None,
            RAILS_ANNOTATION: self._rails(selected) if self.params.rail_id and selected else None,
        }
        return NodeFacts(annotations, "" if selected else none_selected(neighbours))

    def _rails(self, selected: Sequence[Neighbour]) -> str:
        rails: dict[str, set[str]] = {}
        for interface in {neighbour.interface for neighbour in selected if neighbour.interface}:
            rails.setdefault(_device_of(interface), set()).add(self._selection.expand(self.params.rail_id, interface))
        return msgspec.json.encode(rails, order="sorted").decode()


def _device_of(interface: str) -> str:
    """The PCI address of the interface's card. A virtual interface stands for itself."""
    try:
        return (_INTERFACES / interface / "device").readlink().name
    except (OSError, ValueError):
        return interface


def _reported(node: KubeNode) -> Sequence[Neighbour] | str:
    chassis = node.annotations.get(CHASSIS_ANNOTATION, "").strip()
    reported: Sequence[Neighbour] | str
    try:
        reported = msgspec.json.decode(node.annotations[SWITCHES_ANNOTATION], type=list[Neighbour])
    except KeyError:
        reported = f"the Node has no annotation {CHASSIS_ANNOTATION} yet; its broker's log says why"
    except (msgspec.DecodeError, RecursionError):
        reported = f"the Node's annotation {SWITCHES_ANNOTATION} was not written by a broker; check that one runs there"
    # Topograph's broker writes only the first annotation, and may have done so since ours last ran.
    if chassis and (isinstance(reported, str) or all(each.chassis != chassis for each in reported)):
        return [Neighbour("", chassis)]
    return reported
