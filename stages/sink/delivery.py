"""One sink, and one attempt to bring its target to a snapshot."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.model.revision import Snapshot
from pipeline.model.topology import Topology
from pipeline.runtime.components import Change, Engine, Plan, Target
from pipeline.secrets import redact
from pipeline.supervision import attempt, in_thread
from pipeline.telemetry.stage import stage_span
from pipeline.telemetry.tracing import SpanRef
from stages.sink.gate import Gate

MAX_SHOWN = 20
_UNCONFIRMED = "waiting for a discovery to confirm the saved topology"


# Makes a plan's writes. Returns why it did not, or nothing.
Apply = Callable[[Plan[Any]], Awaitable[str]]


class Sink(Struct, frozen=True):
    engine: Engine[Any, Any]
    engine_name: str
    dry_run: bool = False
    timeout: float = 600.0
    # What the engine claimed when it was built.
    targets: Sequence[Target] = ()
    gate: Gate = field(default_factory=Gate)

    @property
    def name(self) -> str:
        return self.engine.context.name

    @property
    def is_request(self) -> bool:
        return self.engine.context.is_request

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(target.name for target in self.targets)

    async def deliver(
        self, topology: Topology, trace: SpanRef | None = None, *, confirmed: bool = True, apply: Apply | None = None
    ) -> Plan[Any] | Failure:
        """Plan, and apply if there is something to do and it may be done now. `apply` may refuse or stop that."""
        work = partial(
            attempt,
            partial(self._plan_and_apply, topology, confirmed, apply),
            what=f"sink {self.name}",
            timeout=self.timeout,
        )
        if trace is None:
            return await work()
        with stage_span("sink", trace, {"topocast.sink.name": self.name, "topocast.engine": self.engine_name}) as span:
            result = await work()
            if isinstance(result, Failure):
                span.fail(result)
            else:
                span.note("topocast.changes", len(result.writes))
                span.note("topocast.targets", [str(change.target) for change in result.writes[:MAX_SHOWN]])
        return result

    async def preview(self, snapshot: Snapshot) -> Plan[Any] | Failure:
        """The plan for `snapshot`, which is never applied."""
        return await replace(self, dry_run=True).deliver(snapshot.topology, confirmed=snapshot.confirmed)

    async def describe(self, changes: Sequence[Change]) -> list[str] | Failure:
        """In a thread, since the difference of two large files takes a while."""
        if all(type(change).describe is Change.describe for change in changes):
            return [change.describe() for change in changes]
        work = partial(in_thread, lambda: [redact(str(change.describe())) for change in changes])
        return await attempt(work, what=f"sink {self.name}", timeout=self.timeout)

    def shared_target(self, other: "Sink") -> str | None:
        return next((own.name for own in self.targets if any(map(own.overlaps, other.targets))), None)

    def postpones(self, plan: Plan[Any]) -> bool:
        return bool(plan.changes and plan.wait and not self.dry_run)

    async def _plan_and_apply(self, topology: Topology, confirmed: bool, apply: Apply | None) -> Plan[Any]:
        engine, pool = self.engine, self.engine.context.pool
        # The saved topology does not say which nodes a pool has.
        if pool.name and not confirmed:
            return Plan(pending=_UNCONFIRMED)
        if absence := pool.absence(topology, engine.context.memory):
            return Plan(unchecked=[absence])
        topology = pool.applied_to(topology)
        awaited = topology.unknown.explain(engine.needed_facets()) if confirmed else _UNCONFIRMED
        # Text that is only returned replaces nothing.
        if awaited and self.targets:
            plan = replace(await engine.plan_recovery(topology), pending=awaited)
        else:
            plan = await engine.plan(topology)
        plan = await self.gate.judged(plan, engine.context)
        if plan.held and not self.dry_run:
            plan = replace(plan, changes=())
        elif plan.changes and not plan.wait and not self.dry_run:
            # What an engine only notes for itself leaves the target right, so no freeze stands in its way.
            if refusal := await (apply if apply and plan.writes else self._unhindered)(plan):
                plan = replace(plan, changes=(), pending=refusal)
            else:
                await self.gate.close(engine.context)
        return await engine.read_back(plan)

    async def _unhindered(self, plan: Plan[Any]) -> str:
        await self.engine.apply(plan.changes)
        return ""
