"""What `GET /v1/topology` answers, for each request ID."""

import anyio
from msgspec import Struct

from pipeline.mappings import Lru
from pipeline.runtime.messages import tick
from topocast.feed.request import Request

HISTORY = 100
MAX_HISTORY_BYTES = 256 << 20
# Fewer submissions than this are a client trying again, not a stream.
_STREAM = 3


class Answer(Struct, frozen=True):
    status: int
    body: bytes


class Ticket:
    """All the submissions of one ID. Resubmitting hides the answer until a later discovery has given a new one."""

    def __init__(self, uid: str) -> None:
        self.uid = uid
        self.request = Request()
        # The length of the request's body.
        self.size = 0
        # When the newest submission arrived.
        self.arrived = 0
        self.answer: Answer | None = None
        self.is_current = False
        self._answered_at = 0.0
        self._unread = 0
        self._unread_since = 0.0

    def submit(self, request: Request, *, quiet: float) -> None:
        now = anyio.current_time()
        if not self._unread or (self.is_current and now - self._answered_at > quiet):
            self.answer, self._unread, self._unread_since = None, 0, now
        self.request, self.arrived, self.is_current = request, tick(), False
        self._unread += 1

    def resolve(self, answer: Answer, *, started: int) -> None:
        """`started` is when the discovery behind the answer began."""
        self.answer, self.is_current, self._answered_at = answer, started > self.arrived, anyio.current_time()
        if self.is_current:
            self.request = Request()

    def read(self, *, max_wait: float) -> Answer:
        # Under a steady stream every answer is overtaken before it is read, so then the latest one is shown, once.
        starved = self._unread >= _STREAM and anyio.current_time() - self._unread_since >= max_wait
        if not self.answer or not (self.is_current or starved):
            return Answer(202, f"request ID {self.uid} has been created".encode())
        answer = self.answer
        self._unread, self._unread_since = 0, anyio.current_time()
        if not self.is_current:
            self.answer = None
        return answer


class Results:
    """Every pending ticket, and the most recently used of the finished ones."""

    def __init__(self) -> None:
        self.pending: dict[str, Ticket] = {}
        self._finished: Lru[str, Ticket] = Lru(HISTORY)

    def open(self, uid: str) -> Ticket:
        self.pending[uid] = self.pending.get(uid) or self._finished.pop(uid, None) or Ticket(uid)
        return self.pending[uid]

    def finish(self, ticket: Ticket) -> None:
        self._finished[ticket.uid] = self.pending.pop(ticket.uid)
        while len(self._finished) > 1 and self._bytes() > MAX_HISTORY_BYTES:
            self._finished.popitem(last=False)

    def read(self, uid: str, *, max_wait: float) -> Answer | None:
        if uid in self._finished:
            self._finished.move_to_end(uid)
        ticket = self.pending.get(uid) or self._finished.get(uid)
        return ticket.read(max_wait=max_wait) if ticket else None

    def _bytes(self) -> int:
        return sum(len(ticket.answer.body) for ticket in self._finished.values() if ticket.answer)
