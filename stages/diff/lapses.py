"""Bridges a short absence of the clique label, which NVIDIA's DRA driver removes while it restarts. Pure."""

from collections.abc import Mapping

from msgspec.structs import replace

from pipeline.mappings import missing, only, updated
from pipeline.model.facet import DOMAINS
from pipeline.model.observation import Absence
from pipeline.runtime.messages import Listing, Reading
from stages.diff.ledger import Share

LAPSE_SECONDS = 60.0


def bridged(
    reading: Reading, share: Share | None, since: Mapping[str, float], listing: Listing, seconds: float
) -> tuple[Reading, Mapping[str, float]]:
    """The reading with the old domain of each node that has only just lost it, and since when each has had none."""
    seen = reading.facets.get(DOMAINS)
    if not seen or seen.failure or not share:
        return reading, since
    since = {
        name: since.get(name, seen.at)
        for name in missing(share.facet.values, seen.facet.values)
        if name not in seen.excluded and seen.absence(name, down=listing.down, has_roster=True) is Absence.NONE
    }
    if not (kept := only(share.facet.values, [name for name, at in since.items() if seen.at < at + seconds])):
        return reading, since
    seen = replace(seen, facet=replace(seen.facet, values=updated(seen.facet.values, kept)))
    return replace(reading, facets={**reading.facets, DOMAINS: seen}), since
