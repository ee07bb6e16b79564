"""The config's key `cabling`."""

from pipeline.reading.params import Params
from topocast.config.providers import HostList


class AcceptedFault(Params, frozen=True, forbid_unknown_fields=True):
    kind: str
    why: str
    nodes: HostList | None = None
    switches: str | tuple[str, ...] = ()


class CablingSettings(Params, frozen=True):
    plans: tuple[str, ...] = ()
    accepted: tuple[AcceptedFault, ...] = ()
