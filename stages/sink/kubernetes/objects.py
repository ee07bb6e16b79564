"""Brings ConfigMaps and custom resources to what an engine wants, with no write where they are so already."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import Edits
from pipeline.clients.kubernetes.objects import KubeObject, ObjectCache, object_cache
from pipeline.clients.kubernetes.resources import KubeError, Resource
from pipeline.clients.kubernetes.stream import Scope
from pipeline.mappings import Inputs, missing
from pipeline.model.text_diff import unified_diff
from pipeline.runtime.components import EngineContext, Wake
from pipeline.text import printable
from stages.sink.kubernetes.marks import ADOPTED_ANNOTATION, SINK_LABEL, Ownership
from stages.sink.kubernetes.node_patch import differences
from stages.sink.kubernetes.reconciler import Reconciler
from stages.sink.kubernetes.writes import Write


class Wanted(Struct, frozen=True, kw_only=True, gc=False):
    """Keys of labels, annotations and data that it does not name are left alone. A `spec` is ours as a whole."""

    name: str
    labels: Edits = {}
    annotations: Edits = {}
    data: Edits = {}
    spec: Mapping[str, Any] | None = None
    # Annotations that go with a write but are no reason for one, such as its time.
    stamps: Mapping[str, str] = {}
    # Whether several sinks may want it alike. The first one's mark then stays.
    shared: bool = False
    # Whether one that is found unmarked is the site's, and is marked as only adopted.
    may_be_the_sites: bool = False


class Objects:
    """One sink's view of a resource: the object called `name`, those that match the selector `labels`, or all."""

    def __init__(
        self, context: EngineContext, resource: Resource, *, name: str = "", labels: str = "", is_sole: bool = False
    ) -> None:
        self.resource, self.ownership = resource, Ownership(context, resource, is_sole=is_sole)
        self._clients, self._scope = context.clients, Scope(resource, labels, f"metadata.name={name}" if name else "")
        # What was wanted, and how the server stored it: it may drop a field that it does not know, or add a default.
        self._stored_as: dict[str, tuple[Wanted, KubeObject]] = {}
        self._reconciler = Reconciler()

    async def cache(self) -> ObjectCache:
        return await object_cache(self._clients, self._scope)

    async def live(self) -> Mapping[str, KubeObject]:
        cache = await self.cache()
        await cache.filled()
        await self.ownership.load()
        for name in missing(self._stored_as, cache.items):
            del self._stored_as[name]
        return cache.snapshot()

    async def watch(self, wake: Wake) -> None:
        await (await self.cache()).follow(lambda old, new: wake())

    async def plan(
        self,
        wanted: Mapping[str, Wanted],
        *,
        prune: bool = False,
        may_adopt: Callable[[KubeObject], bool] = lambda found: False,
    ) -> list[Write]:
        """The writes that give us `wanted`, by name. With `prune`, this sink's other objects are deleted after them.

        `may_adopt` says whether an object that has a legacy mark and is not wanted is this installation's.
        """
        live, ownership = await self.live(), self.ownership

        def writes_for(names: list[str]) -> Iterator[Write | None]:
            for name in names:
                if found := live.get(name):
                    ownership.review(found, is_ours=name in wanted or (ownership.may_own(found) and may_adopt(found)))
                if name in wanted:
                    yield self.put(wanted[name], found)
                elif prune and found and ownership.owns(found) and not found.deleting:
                    yield self.delete(found, step=1)

        return await self.reconcile(Inputs((wanted, live)), writes_for)

    async def reconcile(self, inputs: Inputs, writes_for: Callable[[list[str]], Iterable[Write | None]]) -> list[Write]:
        writes = await self._reconciler.plan(inputs, writes_for)
        await self.ownership.save()
        return writes

    def put(
        self, wanted: Wanted, live: KubeObject | None, *, step: int = 0, needs: frozenset[str] = frozenset()
    ) -> "Put | None":
        """One that is being deleted is left to go. The watch then wakes the sink, which creates it again."""
        if live and (live.deleting or self._stored_as.get(wanted.name) == (wanted, live)):
            return None
        if live and not self.edits(wanted, live):
            return None
        return Put(
            self.target(wanted.name), name=wanted.name, objects=self, wanted=wanted, live=live, step=step, needs=needs
        )

    def delete(self, live: KubeObject, *, step: int = 0, needs: frozenset[str] = frozenset()) -> "Delete":
        return Delete(self.target(live.name), name=live.name, objects=self, live=live, step=step, needs=needs)

    def target(self, name: str) -> str:
        namespace = self.resource.namespace
        return f"{self.resource.kind} {namespace}/{name}" if namespace else f"{self.resource.kind} {name}"

    def edits(self, wanted: Wanted, live: KubeObject | None) -> dict[str, Any]:
        """The merge patch from `live` to `wanted`, which is the whole content if there is no `live`."""
        live = live or KubeObject("", "", {}, {}, {}, {}, deleting=False)
        labels, marks = differences(live.labels, wanted.labels), self.ownership.marks
        annotations, data = differences(live.annotations, wanted.annotations), differences(live.data, wanted.data)
        spec = {} if wanted.spec is None else _merge_patch(live.spec, wanted.spec)
        marked_by = live.labels.get(SINK_LABEL)
        # The installation's name alone is no reason to write: two that want the same would never stop.
        is_marked = marked_by == marks.sink or (wanted.shared and marked_by is not None)
        if is_marked and not (labels or annotations or data or spec):
            return {}
        if not (wanted.shared and is_marked) or marks.is_legacy_on(live.labels):
            labels |= differences(live.labels, marks.labels)
        if wanted.may_be_the_sites and _is_the_sites(live):
            annotations |= {ADOPTED_ANNOTATION: "true"}
        metadata = _filled(labels=labels, annotations={**annotations, **wanted.stamps})
        return _filled(metadata=metadata, data=data, spec=spec)

    async def write(self, wanted: Wanted, live: KubeObject | None) -> None:
        cache = await self.cache()
        try:
            written = await self._send(cache, wanted, live)
        except KubeError as error:
            if error.code != (404 if live else 409):
                raise
            # It went meanwhile. Or it is there after all, hidden from our watch because a label was removed.
            live = None if live else await cache.fetch(wanted.name)
            if live and live.deleting:
                return
            written = await self._send(cache, wanted, live)
        # The reply to a patch that did something may also hold someone else's edit, which is still to be undone.
        if (live is None or written == live) and self.edits(wanted, written):
            self._stored_as[wanted.name] = wanted, written

    async def _send(self, cache: ObjectCache, wanted: Wanted, live: KubeObject | None) -> KubeObject:
        edits = self.edits(wanted, live)
        if live is None:
            return await cache.create(wanted.name, edits)
        return await cache.patch(live, edits) if edits else live


class Put(Write, frozen=True, kw_only=True):
    objects: Objects
    wanted: Wanted
    live: KubeObject | None

    def describe(self) -> str:
        edits = self.objects.edits(self.wanted, self.live)
        lines = [f"{'patch' if self.live else 'create'} {self.target}"]
        for key, text in edits.pop("data", {}).items():
            old = self.live.data.get(key, "") if self.live else ""
            lines += unified_diff(old.splitlines(), (text or "").splitlines(), key, key)
        lines += (f"{part}: {json.dumps(content, ensure_ascii=False)}" for part, content in edits.items())
        return printable("\n".join(lines))

    async def make(self, clients: Clients) -> None:
        await self.objects.write(self.wanted, self.live)


class Delete(Write, frozen=True, kw_only=True):
    objects: Objects
    live: KubeObject

    def describe(self) -> str:
        return f"delete {self.target}"

    async def make(self, clients: Clients) -> None:
        await (await self.objects.cache()).delete(self.live)


def _is_the_sites(found: KubeObject) -> bool:
    """One that a sink made, and that has only lost its label, still has our other keys."""
    return bool(found.uid) and not any(key.startswith("topocast/") for key in (*found.labels, *found.annotations))


def _filled(**parts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}


def _merge_patch(live: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = {key: None for key in live if key not in wanted}
    for key, value in wanted.items():
        if (old := live.get(key)) != value:
            patch[key] = _merge_patch(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return patch
