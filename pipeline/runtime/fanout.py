"""One writer, many readers, none of which can hold up another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

T = TypeVar("T")


class Fanout(Generic[T]):
    """Gives each subscriber a one-slot mailbox. When it is full, the newer item replaces the older."""

    def __init__(self) -> None:
        self._mailboxes: dict[MemoryObjectSendStream[T], MemoryObjectReceiveStream[T]] = {}
        self._bells: list[Callable[[T], None]] = []
        self._closed = False

    def __len__(self) -> int:
        return len(self._mailboxes)

    def waiting(self) -> int:
        """How many mailboxes are full."""
        return sum(slot.statistics().current_buffer_used for slot in self._mailboxes)

    def on_publish(self, bell: Callable[[T], None]) -> None:
        """For a reader that must know at once of an item, even while it is too busy to take it."""
        self._bells.append(bell)

    def publish(self, item: T) -> None:
        for bell in self._bells:
            bell(item)
        for slot, mailbox in self._mailboxes.items():
            if slot.statistics().current_buffer_used:
                # A slow reader holds up no other.
                mailbox.receive_nowait()
            with suppress(anyio.ClosedResourceError):
                slot.send_nowait(item)

    @contextmanager
    def subscribe(self) -> Iterator[MemoryObjectReceiveStream[T]]:
        slot, mailbox = anyio.create_memory_object_stream[T](1)
        with slot, mailbox:
            if self._closed:
                slot.close()
            self._mailboxes[slot] = mailbox
            try:
                yield mailbox
            finally:
                del self._mailboxes[slot]

    def close(self) -> None:
        """End every mailbox, once its reader has taken what is in it."""
        self._closed = True
        for slot in self._mailboxes:
            slot.close()
