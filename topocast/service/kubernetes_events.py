"""Kubernetes Events. One that repeats is counted on one object, and budgets bound how many are sent."""

import time
from hashlib import sha256
from typing import Any

import anyio
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import KubeError, Resource, Stored
from pipeline.secrets import redact
from pipeline.text import one_line

EVENTS = Resource("v1", "events", "Event")
# The API server refuses a longer note in the newer form of an Event.
MAX_MESSAGE_BYTES = 1024
# The API server drops an Event after an hour, so what still needs attention is told again before that.
REPEAT_SECONDS = 1800.0


class Subject(Struct, frozen=True):
    """The object that an Event is about."""

    kind: str
    name: str
    uid: str = ""
    namespace: str = ""


class Event(Struct, frozen=True):
    subject: Subject
    reason: str
    message: str
    is_warning: bool = False
    # What to run next. It ends the message, and is never cut.
    command: str = ""
    # If set, the subject gets no second Event of this reason for the same thing, whatever the message.
    once_for: str = ""
    # Whether the same may have been told before a reload or by another leader, and has only lasted since.
    may_be_told: bool = False

    @property
    def name(self) -> str:
        """The same for every replica, so that a new leader counts on the old one's Event and corrects its command."""
        digest = sha256(ascii((self.subject, self.reason, self.once_for or self.message)).encode()).hexdigest()[:16]
        return f"{self.subject.name[:200].rstrip('.-')}.{digest}"

    @property
    def text(self) -> str:
        ending = f" Run: {self.command}" if self.command else ""
        message = one_line(redact(self.message)).encode()
        room = max(MAX_MESSAGE_BYTES - len(ending.encode()), 100)
        return (message if len(message) <= room else message[: room - 3] + b"...").decode(errors="ignore") + ending


class _StoredEvent(Stored, frozen=True):
    count: int = 1
    message: str = ""
    last_timestamp: str | None = None


class Budget:
    """Allows `burst` Events at once, and then one every `interval` seconds."""

    def __init__(self, burst: int, interval: float) -> None:
        self._burst, self._interval = burst, interval
        self._tokens, self._counted_at = float(burst), anyio.current_time()

    def take(self) -> bool:
        now = anyio.current_time()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) / self._interval)
        self._counted_at = now
        if allowed := self._tokens >= 1:
            self._tokens -= 1
        return allowed


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


async def record(clients: Clients, event: Event) -> None:
    client, now = await kube_client(clients), timestamp(time.time())
    # The API server takes the Events of a Node only in this namespace.
    events = EVENTS.within(event.subject.namespace or "default")
    latest: dict[str, Any] = {"message": event.text, "lastTimestamp": now}
    if not event.once_for and (found := await client.find(events, event.name, into=_StoredEvent)):
        is_told = event.may_be_told and (found.last_timestamp or "") > timestamp(time.time() - REPEAT_SECONDS)
        edits = {"message": event.text} if is_told else latest | {"count": found.count + 1}
        try:
            if not is_told or found.message != event.text:
                await client.request("patch", events, event.name, into=Stored, body=edits)
            return
        except KubeError as error:
            # It may have expired meanwhile.
            if error.code != 404:
                raise
    subject = event.subject
    body = latest | {
        "metadata": {"name": event.name},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": subject.kind,
            "name": subject.name,
            "uid": subject.uid,
            "namespace": subject.namespace,
        },
        "reason": event.reason,
        "type": "Warning" if event.is_warning else "Normal",
        "source": {"component": "topocast"},
        "reportingComponent": "topocast",
        "firstTimestamp": now,
        "count": 1,
    }
    try:
        await client.request("create", events, into=Stored, body=body)
    except KubeError as error:
        if error.code != 409:
            raise
