"""Groups the planned cables that were not found by what has to be mended."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from stages.normalize.cabling.plans.model import PlannedCable
from stages.normalize.cabling.plans.names import Names, Spot
from stages.normalize.tiers.graph import inverted, sharing


class Gap(Struct, frozen=True):
    """A planned cable that was not found."""

    row: PlannedCable
    spots: tuple[Spot, Spot]
    # The family of each end's name, which tells a leaf's hosts from its spines even if they are absent.
    families: tuple[str, str]


class Causes:
    def __init__(self, gaps: Iterable[Gap], names: Names, reached: Callable[[str], Collection[str]]) -> None:
        """`gaps` have no other cable in their ports. `reached` gives the families that a device still has cables to."""
        self._names = names
        sides: dict[tuple[str, str], list[str]] = {}
        for gap in gaps:
            near, far = (device for device, _, _ in gap.spots)
            sides.setdefault((near, gap.families[1]), []).append(far)
            sides.setdefault((far, gap.families[0]), []).append(near)
        # The far ends, where a device has lost its cables to all of one family, as a leaf to all of its hosts.
        self._lost = {
            side: ends for side, ends in sides.items() if len(set(ends)) > 1 and side[1] not in reached(side[0])
        }

    def off_together(self, absent: Collection[str]) -> Iterable[Sequence[str]]:
        """Absent devices have one cause, such as a rack's power, if they are all the hosts or leaves of another."""
        ties: dict[str, list[str]] = {device: [] for device in absent}
        for side, ends in self._lost.items():
            if not any(map(self._names.is_present, ends)):
                for device in (side[0], *ends):
                    if not self._names.is_present(device):
                        ties.setdefault(device, []).append(" ".join(side))
        first = sharing(ties)
        return inverted({device: first[device] for device in absent}).values()

    def by_device(self, gaps: Sequence[Gap]) -> Mapping[str, Sequence[Gap]]:
        """Of the cables between devices that are there. Those under an empty name have no cause in common."""

        def suspects(gap: Gap) -> list[str]:
            sides = zip((device for device, _, _ in gap.spots), reversed(gap.families), strict=True)
            return [side[0] for side in sides if side in self._lost or side[0] in self._names.host_cables]

        counts = Counter(device for gap in gaps for device in suspects(gap))
        blamed: dict[str, list[Gap]] = {}
        for gap in gaps:
            device = max(suspects(gap), key=lambda one: (counts[one], one in self._names.host_cables), default="")
            blamed.setdefault(device, []).append(gap)
        return blamed
