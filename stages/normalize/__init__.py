"""Stage 4: from what each provider said to its two facets, in one form. Pure."""

from collections.abc import Mapping
from functools import partial

from anyio.abc import ObjectReceiveStream, ObjectSendStream
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.model.cabling import Cabling
from pipeline.runtime.messages import Answer, Listing, Reading, Scan
from pipeline.supervision import attempt, compute
from pipeline.telemetry.stage import stage_span
from stages.normalize.reading import reading_of


async def normalize(inbox: ObjectReceiveStream[Scan[Answer]], outbox: ObjectSendStream[Scan[Reading]]) -> None:
    readings: dict[str, Reading] = {}
    async with inbox, outbox:
        async for scan in inbox:
            with stage_span("normalize", scan.run.span) as span:
                for name, answer in scan.answers.items():
                    if name in readings and readings[name].started == answer.started:
                        continue
                    step = partial(compute, partial(reading_of, answer), size=_size(answer))
                    if isinstance(reading := await attempt(step, what=f"normalizing the answer of {name}"), Failure):
                        span.fail(reading)
                        reading = reading_of(replace(answer, findings=reading))
                    readings[name] = reading
            await outbox.send(_normalized(scan, dict(readings)))


def _normalized(scan: Scan[Answer], readings: Mapping[str, Reading]) -> Scan[Reading]:
    listing = scan.listing
    if isinstance(listing, Listing) and listing.scopes[0].is_lone:
        [answer], [reading] = scan.answers.values(), readings.values()
        # As in Topograph, `nodes` does not limit a lone model. So while one fails, `nodes` says nothing either.
        if reading.requested is not None:
            listing = replace(listing, roster=None)
        elif isinstance(answer.findings, Failure) and answer.inventory and answer.inventory.fixed:
            listing = answer.findings
    return Scan(scan.run, listing, readings)


def _size(answer: Answer) -> int:
    findings = answer.findings
    if isinstance(findings, Failure):
        return 0
    cables = sum(map(len, findings.fabric.hosts.values())) if isinstance(findings.fabric, Cabling) else 0
    return cables + sum(len(listed.members) for listed in (answer.inventory, findings.inventory) if listed)
