"""The config's key `cabling`."""

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.text import quoted
from topocast.config.providers import HostList, named_hosts

_KINDS = (
    *("slow-link", "swapped-rails", "doubled-rail", "miscabled", "missing-rail", "missing-leaf", "unnamed-adapter"),
    *("thin-uplink", "missing-uplink", "miscabled-uplink", "node-on-spine", "second-fabric-only", "separate-fabrics"),
    *("missing-switch", "missing-cable", "flapping-link", "plan-wrong", "plan-missing", "plan-extra"),
    *("no-nvlink", "split-domain", "short-domain", "nvlink-unhealthy", "link-errors"),
)


class AcceptedFault(Params, frozen=True, forbid_unknown_fields=True):
    kind: str
    why: str
    nodes: HostList | None = None
    switches: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        from difflib import get_close_matches

        if not self.why.strip():
            raise InputError("why: say why the fault is accepted")
        # Providers have kinds of their own, so only what looks like a slip of the pen is refused.
        if self.kind not in _KINDS and (close := get_close_matches(self.kind.lower(), _KINDS, 1, 0.8)):
            raise InputError(f"kind: there is no {quoted(self.kind)}; did you mean {close[0]}?")
        if self.nodes is not None and not named_hosts(self.nodes):
            raise InputError("nodes: the host list is empty")


class CablingSettings(Params, frozen=True):
    plans: tuple[str, ...] = ()
    accepted: tuple[AcceptedFault, ...] = ()
