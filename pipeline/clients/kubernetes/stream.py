"""The list and watch protocol, for one set of objects."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct, defstruct, field

from pipeline.clients.kubernetes.client import KubeClient
from pipeline.clients.kubernetes.resources import KubeError, Resource, Status, Stored, refusal

R = TypeVar("R", bound=Stored)

PAGE_SIZE = 500
MAX_PAGES = 2_000
LIST_SECONDS = 60.0
# A quiet watch and a dead connection look alike. So the server is asked to end each watch after this long,
# and one that outlives it by the margin is dead.
WATCH_SECONDS = 25
SILENCE_MARGIN = 5.0


class Scope(Struct, frozen=True):
    """The objects of a resource that the server-side selectors let through."""

    resource: Resource
    labels: str = ""
    fields: str = ""

    def query(self) -> dict[str, str]:
        return {key: text for key, text in (("labelSelector", self.labels), ("fieldSelector", self.fields)) if text}


class _PageMetadata(Struct, frozen=True):
    version: str = field(name="resourceVersion")
    next_page: str = field(name="continue", default="")


class _Page(Struct, Generic[R], frozen=True):
    metadata: _PageMetadata
    items: list[R] | None


def version_of(found: Stored) -> int:
    return _number(found.metadata.resource_version)


def _number(version: str) -> int:
    return int(version) if version.isdecimal() else 0


class ObjectStream(Generic[R]):
    def __init__(self, scope: Scope, shape: type[R]) -> None:
        # Where a watch can go on from. Empty when a list must come first.
        self.version = ""
        self._scope = scope
        self._page: Any = _Page[shape]  # type: ignore[valid-type]
        shapes: dict[str, type] = dict.fromkeys(("ADDED", "MODIFIED", "DELETED"), shape)
        events: Any = None
        for tag, content in (shapes | {"BOOKMARK": Stored, "ERROR": Status}).items():
            events = defstruct(tag, [("object", content)], tag=tag, gc=False) | events
        self._events: msgspec.json.Decoder[Any] = msgspec.json.Decoder(events)

    @property
    def position(self) -> int:
        return _number(self.version)

    async def list(self, client: KubeClient) -> AsyncIterator[R]:
        resource, query = self._scope.resource, self._scope.query() | {"limit": str(PAGE_SIZE)}
        for _ in range(MAX_PAGES):
            page = await client.request("list", resource, into=self._page, query=query, timeout=LIST_SECONDS)
            for found in page.items or ():
                yield found
            if not page.metadata.next_page:
                self.version = page.metadata.version
                return
            query["continue"] = page.metadata.next_page
        raise KubeError(f"cannot list {resource.describe()}: the reply has more than {MAX_PAGES:,} pages")

    async def watch(
        self, client: KubeClient, *, opened: Callable[[], None], receive: Callable[[R, bool], None]
    ) -> None:
        """`receive` is given each object, and whether it was deleted."""

        def decode(lines: memoryview) -> None:
            for event in self._events.decode_lines(lines):
                kind = type(event).__name__
                if kind == "ERROR":
                    raise refusal("watch", self._scope.resource, event.object)
                self.version = event.object.metadata.resource_version
                if kind != "BOOKMARK":
                    receive(event.object, kind == "DELETED")

        query = {"resourceVersion": self.version, "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        try:
            await client.watch(
                self._scope.resource,
                self._scope.query() | query,
                opened=opened,
                receive=decode,
                timeout=WATCH_SECONDS + SILENCE_MARGIN,
            )
        except KubeError as error:
            # After a lost connection the server may be one restored from a backup, which would meet a version from
            # its future with endless silence. Only a refusal that leaves our version good is spared the list.
            if error.code not in (401, 403, 429):
                self.version = ""
            raise
