"""The marks that say which sink of which installation wrote a label or an object.

The first release named only the sink. A sink adopts such a legacy mark by remembering it, so that an upgrade writes
nothing, and replaces it with the next write that it makes there anyway.
"""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from pipeline.clients.kubernetes.names import label_value
from pipeline.clients.kubernetes.resources import Resource
from pipeline.errors import TopocastError
from pipeline.model.roster import machine_of
from pipeline.runtime.components import EngineContext
from pipeline.state.store import Memory

SINK_LABEL = "topocast/sink"
INSTALLATION_LABEL = "topocast/installation"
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

    def is_legacy_on(self, labels: Mapping[str, str]) -> bool:
        return labels.get(SINK_LABEL) == self.sink and INSTALLATION_LABEL not in labels


def sink_in(annotation: str) -> str:
    """The sink that this annotation is the mark of, in any installation. Empty if it is no mark."""
    prefix, _, sink = annotation.partition("/")
    return sink if prefix.rpartition(".")[2] == _DOMAIN else ""


def adopted_memory(sink_memory: Memory, resource: Resource) -> Memory:
    """Holds the list of what a sink has adopted, each as `machine_of` its UID."""
    return sink_memory.part(f"adopted-{resource.plural}")


class Ownership:
    """One sink's marks, and the objects of one resource that it keeps although they have another mark."""

    def __init__(self, context: EngineContext, resource: Resource) -> None:
        self.marks = Marks.of(context.name, "")
        self._context, self._memory = context, adopted_memory(context.memory, resource)
        self._adopted: set[str] = set()
        self._is_loaded = self._is_unsaved = False

    async def load(self) -> None:
        if not self._is_loaded:
            self.marks = Marks.of(self._context.name, await self._context.installation())
            self._adopted |= self._memory.recall(set[str]) or set()
            self._is_loaded = True

    def has_adopted(self, uid: str) -> bool:
        return machine_of(uid) in self._adopted

    def adopt(self, uid: str) -> None:
        self._is_unsaved |= not self.has_adopted(uid)
        self._adopted.add(machine_of(uid))

    def forget(self, uid: str) -> None:
        """A save for each would slow every change, so the saved list shrinks only with an addition or at its end."""
        if self.has_adopted(uid):
            self._adopted.remove(machine_of(uid))
            self._is_unsaved |= not self._adopted

    async def save(self) -> None:
        """Status reports a state that cannot be saved, and the target must not wait for it."""
        if self._is_unsaved:
            with suppress(TopocastError):
                await self._memory.remember(sorted(self._adopted))
                self._is_unsaved = False

    def marked_keys(self, uid: str, annotations: Mapping[str, str]) -> list[str]:
        """The keys that the sink wrote on this Node."""
        text = annotations.get(self.marks.annotation, "")
        if (legacy := annotations.get(self.marks.legacy_annotation)) and self.has_adopted(uid):
            text = f"{text},{legacy}"
        return sorted(set(filter(None, text.split(","))))

    def review_node(self, uid: str, annotations: Mapping[str, str], *, is_selected: bool) -> None:
        """A legacy mark on a Node that the sink does not select may be another installation's."""
        if self.marks.legacy_annotation not in annotations:
            self.forget(uid)
        elif is_selected:
            self.adopt(uid)

    def mark_edits(self, uid: str, keys: list[str]) -> dict[str, str | None]:
        legacy = {self.marks.legacy_annotation: None} if self.has_adopted(uid) else {}
        return {**legacy, self.marks.annotation: ",".join(keys) or None}
