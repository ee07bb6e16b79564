"""The config's key `cabling`."""

import re

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.model.problems import KINDS
from pipeline.text import quoted
from topocast.config.providers import HostList, named_hosts


class AcceptedFault(Params, frozen=True, forbid_unknown_fields=True):
    kind: str
    why: str
    nodes: HostList | None = None
    switches: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        from difflib import get_close_matches

        if not self.why.strip():
            raise InputError("why: say why the fault is accepted")
        # Plugins have kinds of their own, so only what looks like a slip of the pen is refused.
        if self.kind not in KINDS and (close := get_close_matches(self.kind.lower(), KINDS, 1, 0.8)):
            raise InputError(f"kind: there is no {quoted(self.kind)}; did you mean {close[0]}?")
        if self.nodes is not None and not named_hosts(self.nodes):
            raise InputError("nodes: the host list is empty")


class CablingSettings(Params, frozen=True):
    plans: tuple[str, ...] = ()
    accepted: tuple[AcceptedFault, ...] = ()
    rate: str = ""
    counters: bool = False

    def __post_init__(self) -> None:
        if self.rate:
            link_rate(self.rate)


def link_rate(text: str) -> str:
    """As a scan spells it. A speed alone means four lanes."""
    from stages.normalize.cabling.rates import speed_of

    rate = re.sub(r"^([0-9]+)X", r"\1x", "".join(text.split()).upper())
    rate = f"4x{rate}" if rate[:1].isalpha() else rate
    if not speed_of(rate) or rate.endswith("x"):
        raise InputError(f"rate: {quoted(text)} is not a rate; write one such as 4xNDR, 2xHDR or 400G")
    return rate
