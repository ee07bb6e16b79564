"""A target that requests write. Its order of writes, its retries and its guard are the same whoever asks."""

import anyio

from pipeline.errors import Failure
from pipeline.mappings import Lru
from pipeline.runtime.freeze import Freezer
from pipeline.runtime.messages import Outcome
from pipeline.runtime.state import Memory
from pipeline.runtime.status import Board, Health
from stages.diff import Differ
from stages.diff.guard import Rules
from stages.sink import SinkActor
from stages.sink.delivery import Sink

# What the five attempts take when each fails at once. Slow ones get no more, so that the caller hears the cause.
RETRY_SECONDS = 30.0
_REMEMBERED_WRITES = 1024


class RequestTarget:
    def __init__(self, sink: Sink, rules: Rules, memory: Memory, freezer: Freezer) -> None:
        self.name, self.board, self._freezer = sink.engine.target_group(), Board(), freezer
        # Set while the last request has left the target unwritten.
        self.failure: Health | None = None
        self.differ = Differ(rules, self.board, memory, freezer=freezer, keeps_unlisted=True)
        self.provider = ""
        self._actor = SinkActor(sink, self.board, freezer)
        self._lock = anyio.Lock()
        # By the name of each sink that has written, its claims and when the discovery that it wrote began.
        self._writes: Lru[str, tuple[Sink, int]] = Lru(_REMEMBERED_WRITES)
        self._follows_config = self.board.snapshot is None

    async def write(self, sink: Sink, outcome: Outcome, provider: str, *, from_config: bool) -> str | Failure:
        """`from_config` says that the outcome has passed the guard of the config's feed."""
        give_up_at = anyio.current_time() + RETRY_SECONDS
        async with self._lock:
            started = outcome.run.started
            if refusal := await self._freezer.refusal():
                return refusal
            # Guarantee 3: an older discovery never overwrites a newer one.
            if any(at > started and sink.shared_target(other) for other, at in self._writes.values()):
                return Failure("another request has since written a newer topology to the same target", 409)
            self.provider = provider
            if from_config and self._follows_config and outcome.snapshot:
                # It has been judged by what this target last got, and an operator need not accept it twice.
                await self.differ.follow(outcome.snapshot)
            elif outcome.candidate:
                outcome = await self.differ.judge(outcome.candidate)
            if outcome.failure:
                return self.noting(outcome.failure)
            self._writes[sink.name], self._follows_config = (sink, started), from_config
            result = await self._actor.answer(sink, outcome, give_up_at=give_up_at)
        return self.noting(result if isinstance(result, Failure) else result.output)

    def noting(self, answer: str | Failure) -> str | Failure:
        """Nobody reads the answer to Slurm's trigger script, so a failed write must show in the status."""
        if not isinstance(answer, Failure):
            self.failure = None
        elif answer.status != 409:
            self.failure = self.failure or Health()
            self.failure.set("failing", answer.message)
        return answer
