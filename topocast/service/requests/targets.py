"""A target that requests write. Its order of writes and its guard are the same whoever asks."""

import anyio
from msgspec.structs import replace

from pipeline.conditions import Command, Condition
from pipeline.errors import Failure
from pipeline.mappings import Lru
from pipeline.runtime.messages import Listing, Outcome
from pipeline.runtime.status import Board
from stages.diff import Differ
from stages.diff.guard import Rules
from stages.diff.journal import Journal
from stages.sink import answer_request
from stages.sink.delivery import Sink

_REMEMBERED_WRITES = 1024
_WRITE = "a held write"


class RequestTarget:
    def __init__(self, name: str, rules: Rules, journal: Journal) -> None:
        self.name, self.board, self._freezer = name, Board(), journal.freezer
        self.differ = Differ(rules, self.board, journal)
        self.provider = ""
        self._lock = anyio.Lock()
        # By the name of each sink that has written, its claims and when the discovery that it wrote began.
        self._writes: Lru[str, tuple[Sink, int]] = Lru(_REMEMBERED_WRITES)
        self._follows_config = journal.snapshot is None

    async def write(self, sink: Sink, outcome: Outcome, provider: str, *, from_config: bool) -> str | Failure:
        """`from_config` says that the outcome has passed the guard of the config's feed."""
        asked_at = anyio.current_time()
        async with self._lock:
            started, scan = outcome.run.started, outcome.scan
            if refusal := await self._freezer.refusal(sink.target_names):
                return refusal
            if any(at > started and sink.shared_target(other) for other, at in self._writes.values()):
                return Failure("another request has since written a newer topology to the same target", 409)
            self.provider = provider
            if from_config and self._follows_config and outcome.snapshot:
                # It has been judged by what this target last got, and an operator need not accept it twice.
                await self.differ.follow(outcome.snapshot)
            elif scan and isinstance(scan.listing, Listing):
                outcome = await self.differ.judge(replace(scan, listing=replace(scan.listing, is_whole=False)))
            if outcome.failure:
                return self.noting(outcome.failure)
            self._writes[sink.name], self._follows_config = (sink, started), from_config
            answer = await answer_request(sink, outcome, self._freezer, asked_at=asked_at)
            self.forget_hold()
            if isinstance(answer, Failure) and (held := sink.gate.held):
                message = f"a request for {self.name}: {answer.message}"
                self.board.conditions.set(_WRITE, Condition("held", self.name, message, Command(f"accept {held}")))
            return self.noting(answer)

    def sinks(self) -> list[Sink]:
        return [sink for sink, _ in self._writes.values()]

    def forget_hold(self) -> None:
        self.board.conditions.clear(_WRITE)

    def noting(self, answer: str | Failure) -> str | Failure:
        """Nobody reads the answer to Slurm's trigger script, so a failed write must show in the status."""
        if not isinstance(answer, Failure):
            self.board.conditions.clear(self)
        elif answer.status != 409:
            message = f"a request could not write {self.name}, and must be sent again: {answer.message}"
            self.board.conditions.set(self, Condition("request-failed", self.name, message))
        return answer

    def conditions(self) -> list[Condition]:
        """Nothing scans for this target between requests, so what a scan said of the cluster would go stale."""
        return [one for one in self.board.conditions if one.kind in ("held", "request-failed")]
