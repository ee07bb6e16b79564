"""What a reconfigure would change besides the topology. topocast waits while there is any such thing."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pipeline.clients.slurm import show_partitions
from pipeline.clients.slurm_conf import read_slurm_conf
from pipeline.errors import TopocastError
from pipeline.text import some

_PARTITION = re.compile(r'(?im)^[ \t]*PartitionName[ \t]*=[ \t]*"?([^\s"#]+)(.*)').findall
_STATE = re.compile(r'(?i)\sState[ \t]*=[ \t]*"?(\w+)').findall


class Staged(Struct, frozen=True):
    cause: str
    cure: str


_EDITED = Staged(
    "slurm.conf has changes that slurmctld has not loaded, and a reconfigure would load them too",
    "When they are due, run scontrol reconfigure",
)


async def staged(config: Mapping[str, str], conf: Path | None, timeout: float) -> Staged | None:
    """`config` is what slurmctld has loaded, and `conf` is where its slurm.conf may be."""
    verdict, flags = config.get("HASH_VAL", ""), config.get("ReconfigFlags", "").lower()
    if verdict.startswith("Different"):
        return _EDITED
    states: dict[str, str] = {}
    with suppress(TopocastError):
        states = _states_in(await read_slurm_conf(conf)) if conf and verdict and "keeppartinfo" not in flags else {}
    live = await show_partitions(timeout) if states else {}
    # Slurm ends the jobs of a partition that its file lacks, and starts those of one that was taken down.
    undone = [
        name
        for name, one in live.items()
        if name not in states or (states[name] != (one.obstacle or "up") and "keeppartstate" not in flags)
    ]
    if not undone:
        return None
    return Staged(
        f"a reconfigure would undo what scontrol has done to partition {some(undone)}",
        "Add ReconfigFlags=KeepPartInfo to slurm.conf, or that change itself, and run scontrol reconfigure",
    )


def _states_in(text: str) -> dict[str, str]:
    """Each partition's state. A line for `DEFAULT` holds for those that follow it."""
    states, default = {}, "up"
    for name, rest in _PARTITION(re.sub(r"\\[ \t]*\n", " ", re.sub("#.*", "", text))):
        state = [default, *_STATE(rest)][-1].lower()
        if name.upper() == "DEFAULT":
            default = state
        else:
            states[name] = state
    return states
