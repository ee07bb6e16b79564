"""The marks that say which sink of which installation wrote a label or an object.

Release 0.1.0 named only the sink, and its marks are migrated here. A sink adopts such a legacy mark by remembering it,
so that an upgrade writes nothing, and replaces it with the next write that it makes there anyway.
"""

from collections.abc import Mapping

from msgspec import Struct

from pipeline.clients.kubernetes.names import label_value
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import Resource
from pipeline.model.roster import machine_of
from pipeline.runtime.components import EngineContext
from pipeline.state.store import Memory

SINK_LABEL = "topocast/sink"
INSTALLATION_LABEL = "topocast/installation"
# On an object that was there before a sink marked it. It stays its maker's, so it is never deleted.
ADOPTED_ANNOTATION = "topocast/adopted"
# How the names of the memories of adoption begin.
ADOPTED = "adopted-"
_DOMAIN = "topocast"


class Marks(Struct, frozen=True):
    """On a Node the mark is an annotation that lists the keys written there. On other objects it is two labels."""

    sink: str
    installation: str
    annotation: str
    legacy_annotation: str

    @classmethod
    def of(cls, sink_name: str, installation: str) -> "Marks":
        sink = label_value(sink_name)
        return cls(sink, installation, f"{installation}.{_DOMAIN}/{sink}".lstrip("."), f"{_DOMAIN}/{sink}")

    @property
    def labels(self) -> dict[str, str]:
        return {SINK_LABEL: self.sink, INSTALLATION_LABEL: self.installation}

    def is_on(self, labels: Mapping[str, str]) -> bool:
        return labels.get(SINK_LABEL) == self.sink and labels.get(INSTALLATION_LABEL, "") == self.installation

    def text_on(self, node: KubeNode) -> str:
        """The keys that a sink of this name has listed on a Node that it selects."""
        return node.annotations.get(self.annotation) or node.annotations.get(self.legacy_annotation, "")

    def of_other_sinks(self, node: KubeNode) -> dict[str, list[str]]:
        """The marks that this installation's other sinks have on a Node, each with its keys."""
        prefix = self.annotation.removesuffix(self.sink)
        return {
            mark: text.split(",")
            for mark, text in node.annotations.items()
            if mark.startswith(prefix) and mark != self.annotation
        }

    def is_legacy_on(self, labels: Mapping[str, str]) -> bool:
        return labels.get(SINK_LABEL) == self.sink and INSTALLATION_LABEL not in labels


def sink_in(annotation: str) -> str:
    """The sink that this annotation is the mark of, in any installation. Empty if it is no mark."""
    prefix, _, sink = annotation.partition("/")
    return sink if prefix.rpartition(".")[2] == _DOMAIN else ""


def adopted_memory(sink_memory: Memory, resource: Resource) -> Memory:
    """Holds the list of what a sink has adopted, each as `machine_of` its UID."""
    return sink_memory.part(ADOPTED + resource.plural)


class Ownership:
    """One sink's marks, and the objects of one resource that it keeps although they have another mark.

    Where a config can have only one sink for the resource, that `is_sole` heir to all of the installation's objects.
    """

    def __init__(self, context: EngineContext, resource: Resource, *, is_sole: bool = False) -> None:
        self.marks, self._is_sole = Marks.of(context.name, ""), is_sole
        self._context, self._memory = context, adopted_memory(context.memory, resource)
        # By `machine_of` its UID, the installation that each named when it was adopted, once that has been seen.
        self._adopted: dict[str, str | None] = {}
        self._is_loaded = self._is_unsaved = False

    async def load(self) -> None:
        if not self._is_loaded:
            self.marks = Marks.of(self._context.name, await self._context.installation())
            self._adopted = dict.fromkeys(self._memory.recall(set[str]) or ())
            self._is_loaded = True

    async def save(self) -> None:
        if self._is_unsaved:
            await self._memory.remember(sorted(self._adopted))
            self._is_unsaved = False

    def owns(self, found: KubeObject) -> bool:
        """One that was adopted is judged afresh once its mark has changed."""
        if self.marks.is_on(found.labels):
            return True
        if self._is_sole and found.labels.get(INSTALLATION_LABEL) == self.marks.installation:
            return True
        is_same = self._adopted.get(machine_of(found.uid), "-") in (None, found.labels.get(INSTALLATION_LABEL, ""))
        return is_same and found.labels.get(SINK_LABEL) == self.marks.sink

    def may_own(self, found: KubeObject) -> bool:
        """Whether it is ours, or has a mark that does not tell."""
        return self.owns(found) or self.marks.is_legacy_on(found.labels)

    def review(self, found: KubeObject, *, is_ours: bool) -> None:
        """Adopt an object that a sink of our name left, before an upgrade or from another installation."""
        is_left = found.labels.get(SINK_LABEL) == self.marks.sink and not self.marks.is_on(found.labels)
        if is_left and (is_ours or self.owns(found)):
            self._adopt(found.uid, found.labels.get(INSTALLATION_LABEL, ""))
        else:
            self._forget(found.uid)

    def review_node(self, node: KubeNode, *, is_selected: bool) -> None:
        """A legacy mark on a Node that the sink does not select may be another installation's."""
        if self.marks.legacy_annotation not in node.annotations:
            self._forget(node.uid)
        elif is_selected:
            self._adopt(node.uid, "")

    def marked_keys(self, node: KubeNode) -> list[str]:
        """The keys that the sink wrote on this Node."""
        texts = (node.annotations.get(mark, "") for mark in self._marks_on(node))
        return sorted({key for text in texts for key in text.split(",") if key})

    def mark_edits(self, node: KubeNode, keys: list[str]) -> dict[str, str | None]:
        return {**dict.fromkeys(self._marks_on(node)), self.marks.annotation: ",".join(keys) or None}

    def has_other_mark(self, old: KubeNode, new: KubeNode) -> bool:
        return any(old.annotations.get(mark) != new.annotations.get(mark) for mark in self._marks_on(new))

    def _marks_on(self, node: KubeNode) -> list[str]:
        is_adopted = machine_of(node.uid) in self._adopted
        return [self.marks.annotation, *[self.marks.legacy_annotation] * is_adopted]

    def _adopt(self, uid: str, installation: str) -> None:
        self._is_unsaved |= machine_of(uid) not in self._adopted
        self._adopted[machine_of(uid)] = installation

    def _forget(self, uid: str) -> None:
        """A save for each would slow every change, so the saved list shrinks only with an addition or at its end."""
        if machine_of(uid) in self._adopted:
            del self._adopted[machine_of(uid)]
            self._is_unsaved |= not self._adopted
