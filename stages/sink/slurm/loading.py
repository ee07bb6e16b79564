"""Has slurmctld take up a file in the least disruptive way, and says where it has not."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pipeline.clients.slurm import SCONTROL_SECONDS, has_scontrol
from pipeline.conditions import PLAN, Condition
from stages.sink.slurm.controller import Controller
from stages.sink.slurm.errors import NotToldError
from stages.sink.slurm.read_back import Difference, as_held, difference, live_moves
from stages.sink.slurm.render import Rendered
from stages.sink.slurm.version import DYNAMIC_SINCE, Version

Moves = Mapping[str, Sequence[str]]


class Loading:
    def __init__(self, controller: Controller, path: Callable[[], Path | None]) -> None:
        self._controller, self._path = controller, path
        # The differences that live moves and that a reconfigure have failed to end. Neither is tried twice on one.
        self._despite_moves = self._despite_reconfigure = self._planned = Difference()

    async def difference(self, rendered: Rendered) -> Difference | None:
        """`None` if slurmctld cannot be asked."""
        await self._controller.read(rendered.sections, rendered.written)
        return self._last_difference(rendered)

    def _last_difference(self, rendered: Rendered) -> Difference | None:
        held, nodes = self._controller.held, self._controller.nodes
        known = nodes.partitions if nodes else None
        return None if held is None else difference(rendered.sections, rendered.written, held, known)

    async def config(self, timeout: float | None = None) -> Mapping[str, str]:
        path = self._path()
        return await self._controller.config(path and path.with_name("slurm.conf"), timeout)

    async def choose(
        self, rendered: Rendered, version: Version, *, is_reshaped: bool, is_owed: bool
    ) -> tuple[Moves | None, bool]:
        """The live moves to make, and whether to reconfigure. `is_owed` decides where slurmctld cannot be asked."""
        found = await self.difference(rendered)
        self._planned, self._controller.staged = found or Difference(), None
        if found is not None and not found:
            self._despite_moves = self._despite_reconfigure = Difference()
        may_move, may_reconfigure = self._untried(found, version, is_owed=is_owed)
        if not (is_reshaped or may_reconfigure or may_move):
            return None, False
        try:
            config = await self.config()
        except NotToldError:
            # The file is written all the same, and the same question then stops the reconfigure.
            return None, is_reshaped or may_reconfigure
        # Each slurmd passes messages on by its own copy of such a tree, which only a reconfigure renews.
        is_live = may_move and not is_reshaped and "routetree" not in config.get("TopologyParam", "").lower()
        sections = as_held(rendered.sections, rendered.written, self._controller.held or {})
        moves = live_moves(sections, found.moved) if found and is_live else None
        must_load = not moves and (is_reshaped or may_reconfigure)
        self._controller.staged = self._controller.staged if must_load else None
        return moves, must_load

    def _untried(self, found: Difference | None, version: Version, *, is_owed: bool) -> tuple[bool, bool]:
        """Whether live moves, and whether a reconfigure, may yet end the difference."""
        if not found:
            return False, found is None and is_owed
        may_move = version >= DYNAMIC_SINCE and not found.reshaped and found != self._despite_moves
        return may_move, is_owed or found != self._despite_reconfigure

    async def require_unstaged(self) -> None:
        """For the last moment before a reconfigure, as `afterWrite` may have taken minutes."""
        await self.config(SCONTROL_SECONDS)
        if staged := self._controller.staged:
            raise NotToldError(f"Slurm is not reconfigured, as {staged.cause}")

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

    def stale(self, rendered: Rendered, path: Path, *, reconfigures: bool) -> list[Condition]:
        found, staged = self._last_difference(rendered), self._controller.staged
        if not (found or staged):
            return []
        if staged:
            advice = f"topocast waits, as {staged.cause}. {staged.cure}"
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
