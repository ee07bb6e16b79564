"""Has slurmctld take up a file in the least disruptive way, and says where it has not."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.clients.slurm import has_scontrol
from pipeline.conditions import PLAN, Condition
from pipeline.formats.slurm_topology import Section
from stages.sink.slurm.controller import Controller
from stages.sink.slurm.errors import NotToldError
from stages.sink.slurm.read_back import Difference, difference, live_moves
from stages.sink.slurm.render import Rendered
from stages.sink.slurm.version import DYNAMIC_SINCE, Version

STAGED = "slurm.conf has changes that slurmctld has not loaded, and a reconfigure would load them too"
Moves = Mapping[str, Sequence[str]]


class Loading:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        # The differences that live moves and that a reconfigure have failed to end. Neither is tried twice on one.
        self._despite_moves = self._despite_reconfigure = self._planned = Difference()

    async def difference(self, rendered: Rendered) -> Difference | None:
        """`None` if slurmctld cannot be asked."""
        controller = self._controller
        await controller.read(rendered.sections, list(rendered.written))
        return self.last_difference(rendered.sections)

    def last_difference(self, sections: Sequence[Section]) -> Difference | None:
        held, nodes = self._controller.held, self._controller.nodes
        return None if held is None else difference(sections, held, nodes.partitions if nodes else None)

    async def choose(
        self, rendered: Rendered, version: Version, *, is_reshaped: bool, is_owed: bool
    ) -> tuple[Moves | None, bool]:
        """The live moves to make, and whether to reconfigure. `is_owed` decides where slurmctld cannot be asked."""
        found = await self.difference(rendered)
        self._planned, self._controller.is_staged = found or Difference(), False
        if found is not None and not found:
            self._despite_moves = self._despite_reconfigure = Difference()
        may_reconfigure = is_owed if found is None else bool(found) and (is_owed or found != self._despite_reconfigure)
        may_move = found and version >= DYNAMIC_SINCE and not (found.reshaped or found == self._despite_moves)
        if not (is_reshaped or may_reconfigure or may_move):
            return None, False
        try:
            config = await self._controller.config()
        except NotToldError:
            # The file is written all the same, and the same question then stops the reconfigure.
            return None, is_reshaped or may_reconfigure
        # Each slurmd passes messages on by its own copy of such a tree, which only a reconfigure renews.
        is_live = may_move and not is_reshaped and "routetree" not in config.get("TopologyParam", "").lower()
        moves = live_moves(rendered.sections, found.moved) if found and is_live else None
        must_load = not moves and (is_reshaped or may_reconfigure)
        self._controller.is_staged &= must_load
        return moves, must_load

    async def require_unstaged(self) -> None:
        """For the last moment before a reconfigure, as `afterWrite` may have taken minutes."""
        await self._controller.config()
        if self._controller.is_staged:
            raise NotToldError(f"Slurm is not reconfigured, as {STAGED}")

    def note_moves(self) -> None:
        """Call it before they are made."""
        self._despite_moves = self._planned

    async def settle(self, rendered: Rendered, *, has_reconfigured: bool) -> Difference | None:
        """Read back after a change."""
        found = await self.difference(rendered)
        if has_reconfigured:
            self._despite_reconfigure = found or Difference()
        if not (has_reconfigured and found):
            self._despite_moves = found or Difference()
        return found

    def stale(self, sections: Sequence[Section], path: Path, *, reconfigures: bool) -> list[Condition]:
        found, is_staged = self.last_difference(sections), self._controller.is_staged
        if not (found or is_staged):
            return []
        if is_staged:
            advice = f"topocast waits, as {STAGED}. When they are due, run scontrol reconfigure"
        elif reconfigures and found == self._despite_reconfigure:
            advice = "a reconfigure has not changed that, so check that Slurm reads this file, and that no node sets "
            advice += "its own Topology="
        else:
            advice = "run scontrol reconfigure" + ("" if reconfigures else ", or set reconfigure: true")
        what = f": it has {found}" if found else ""
        return [Condition("scheduler-stale", str(path), f"slurmctld does not hold {path}{what}; {advice}", PLAN)]

    def unchecked(self) -> list[str]:
        controller, holds = self._controller, "what slurmctld holds and how its partitions use it is not checked"
        if not has_scontrol():
            return [f"{holds}, as there is no scontrol here"]
        if controller.error:
            return [f"{holds}, and Slurm's last known list of nodes is used, as it cannot be asked: {controller.error}"]
        causes = {
            "what slurmctld holds": controller.topology_error,
            "how partitions use it": controller.partitions_error,
        }
        return [f"{what} is not checked: {cause}" for what, cause in causes.items() if cause]
