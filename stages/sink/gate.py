"""Holds a write that would hurt jobs and that no change of hardware has caused, until an operator accepts it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from pipeline.model.workload import Trial, effects, runs
from pipeline.runtime.components import Change, EngineContext, Plan
from pipeline.runtime.status import Harm
from pipeline.supervision import in_thread

_ACCEPTED = "accepted"
_MOST_TOLD = 5


class Gate:
    def __init__(self) -> None:
        # The ID of the write that is held.
        self.held = ""
        # What the last write that was held would change, and the jobs that it would hurt.
        self.changes: Sequence[Change] = ()
        self.harms: Sequence[Harm] = ()

    async def judged(self, plan: Plan[Any], context: EngineContext) -> Plan[Any]:
        trials = await in_thread(plan.trials) if plan.cause and plan.trials else ()
        harms = [sentence for sentence, hurts in effects(trials) if hurts]
        # An operator accepts this harm, so the ID outlasts a restart and a change that does no other.
        change = sha256(ascii([context.name, harms]).encode()).hexdigest()[:8]
        if not harms or context.memory.part(_ACCEPTED).recall(str) == change:
            self.held, self.changes, self.harms = "", (), ()
            return plan
        self.held, self.changes, self.harms = change, plan.writes, _harms(trials)
        told = "; ".join(harms[:_MOST_TOLD]) + ("; and more" if len(harms) > _MOST_TOLD else "")
        again = ", and send the request again" if context.is_request else ""
        message = (
            f"the write is held, as it would hurt jobs ({told}). It is for {plan.cause}; to allow it, accept {change}"
        )
        return replace(plan, held=change, pending=message + again, wait=0.0)

    async def accept(self, change: str, context: EngineContext) -> None:
        await context.memory.part(_ACCEPTED).remember(change)
        self.held = ""

    async def close(self, context: EngineContext) -> None:
        """An acceptance is good for one write."""
        if (memory := context.memory.part(_ACCEPTED)).recall(str):
            await memory.remember("")


def _harms(trials: Sequence[Trial]) -> list[Harm]:
    hurt = ((first, most) for first, most in runs(trials) if first.hurts)
    return [Harm(first.partition, first.nodes, most, first.effect, first.before, first.after) for first, most in hurt]
