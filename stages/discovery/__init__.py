"""Stage 3: list the cluster's nodes, then ask the provider where they are."""

import math
import time
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream

from pipeline.errors import Failure
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider
from pipeline.runtime.messages import Batch, Observation, Run, tick
from pipeline.supervision import JOB_ATTEMPTS, attempt, backoff
from pipeline.telemetry.logs import log
from pipeline.telemetry.stage import stage_span
from pipeline.telemetry.tracing import Span
from stages.discovery.inventory import ListNodes

# A wrong password or a missing file is no outage, but a feed with sinks must still get over it unaided.
RETRY_PERMANENT_AFTER = 300.0


async def discover(
    inbox: ObjectReceiveStream[Batch],
    outbox: ObjectSendStream[Observation],
    *,
    provider: Provider[Any],
    list_nodes: ListNodes | None,
    timeout: float,
    persistent: bool,
) -> None:
    """Run one discovery at a time, so that results stay in order.

    A failed or degraded one is tried again as a batch of its own, unless another batch comes first. A `persistent` feed
    never gives up; others do after a job's five attempts.
    """
    attempts, delay = 0, math.inf
    batch: Batch | None = None
    async with inbox, outbox:
        while True:
            with anyio.move_on_after(delay) as waiting:
                batch, attempts = await anext(inbox, None), 0
            if batch is None:
                return
            if waiting.cancelled_caught:
                batch = _retry_of(batch)
            started, began = tick(), time.monotonic()
            inventory, findings = await _observe(batch, provider, list_nodes, timeout)
            attempts += 1
            outage = isinstance(findings, Failure) and findings.transient and not findings.retried
            retrying = outage and attempts < JOB_ATTEMPTS
            delay = _retry_delay(findings, attempts) if retrying or persistent else math.inf
            await outbox.send(Observation(Run(started, batch.span, retrying, began), findings, inventory))


def _retry_delay(findings: Findings | Failure, attempts: int) -> float:
    if isinstance(findings, Failure):
        return backoff(attempts) if findings.transient else RETRY_PERMANENT_AFTER
    # What a degraded discovery missed is carried forward, so there is no hurry.
    facets = (findings.fabric, findings.domains)
    degraded = any(isinstance(facet, Failure) or (facet and facet.partial) for facet in facets)
    return backoff(attempts, first=60, longest=RETRY_PERMANENT_AFTER) if degraded else math.inf


def _retry_of(failed: Batch) -> Batch:
    span = Span("topocast.debounce", links=[failed.span], attributes={"topocast.triggers": 0})
    span.end()
    return Batch(("the last discovery fell short",), 0, span.ref)


async def _observe(
    batch: Batch, provider: Provider[Any], list_nodes: ListNodes | None, timeout: float
) -> tuple[Inventory | None, Findings | Failure]:
    inventory: Inventory | None = None

    async def ask() -> Findings:
        nonlocal inventory
        inventory = await list_nodes() if list_nodes else None
        return await provider.discover(inventory)

    with stage_span("discovery", batch.span, {"topocast.provider": provider.context.name}) as span:
        log.debug("discovering", provider=provider.context.name, reasons=batch.reasons, triggers=batch.triggers)
        findings = await attempt(ask, what=f"discovery by {provider.context.name}", timeout=timeout)
        if isinstance(findings, Findings):
            findings = _total_failure(findings) or findings
        if isinstance(findings, Failure):
            span.fail(findings)
    return inventory, findings


def _total_failure(findings: Findings) -> Failure | None:
    facets = [facet for facet in (findings.fabric, findings.domains) if facet is not None]
    failures = [facet for facet in facets if isinstance(facet, Failure)]
    return Failure.joined(failures) if failures and len(failures) == len(facets) else None
