"""Dynamic nodes: the annotation from which the operator tells each slurmd its place."""

from collections.abc import Mapping

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.pods import KubePod
from pipeline.errors import InputError
from pipeline.formats.slurm_topology import read_sections
from pipeline.text import some
from stages.sink.kubernetes.marks import Ownership
from stages.sink.kubernetes.node_patch import NodePatch, node_patch
from stages.sink.slurm.layout import Layout

SPEC_ANNOTATION = "topology.slinky.slurm.net/spec"
# An annotation may only name what the file has, so old ones go before the file changes and new ones come after.
REMOVALS, FILE, ANNOTATIONS = range(3)


def annotation_values(
    layout: Layout, pods: Mapping[str, KubePod], file: str | None
) -> tuple[dict[str, str], list[str]]:
    """By Node, its place as Slurm's `Topology=` spells it: `a:block1,b:core:leaf3`; and warnings.

    `file` is the text of a topology file that someone else keeps. A unit that it lacks is named to no Node.
    """
    defined = _units_in(file, is_yaml=layout.is_yaml) if file else None
    places: dict[str, dict[str, str]] = {}
    lacking = set()
    for entry in layout.entries:
        for name, unit in sorted(entry.shape.units().items() if entry.shape else ()):
            # Of a tree's path only the top must exist; Slurm creates the rest.
            if defined and (top := f"{entry.name}:{unit.partition(':')[0]}") not in defined:
                lacking.add(top)
            elif name in pods:
                places.setdefault(pods[name].node, {}).setdefault(entry.name, f"{entry.name}:{unit}")
    warnings = [f"the topology file lacks {some(sorted(lacking))}, so no Node is sent there"] if lacking else []
    return {node: ",".join(units.values()) for node, units in places.items()}, warnings


def _units_in(text: str, *, is_yaml: bool) -> set[str] | None:
    try:
        sections = read_sections(text, is_yaml=is_yaml)
    except InputError:
        return None
    return {f"{section.name}:{unit.name}" for section in sections for unit in (*section.switches, *section.blocks)}


def annotation_patch(
    node: KubeNode, value: str | None, ownership: Ownership, file_target: str, *, is_host: bool
) -> NodePatch | None:
    """`is_host` says that the Node runs our slurmd. Elsewhere only an annotation that has our mark is removed."""
    is_marked = SPEC_ANNOTATION in ownership.marked_keys(node)
    edits = {SPEC_ANNOTATION: value, **ownership.mark_edits(node, [SPEC_ANNOTATION] if value else [])}
    if not value:
        return node_patch(node, annotations=edits, step=REMOVALS) if is_marked or is_host else None
    if is_marked and node.annotations.get(SPEC_ANNOTATION) == value:
        return None
    return node_patch(node, annotations=edits, step=ANNOTATIONS, needs=frozenset({file_target}))
