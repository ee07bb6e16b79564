"""An adapter that loses its description, as in a firmware update, keeps the host that its GUID had."""

from itertools import islice

from msgspec.structs import replace

from pipeline.model.problems import Problem
from pipeline.state.store import Memory
from pipeline.text import counted, one_line, some
from stages.discovery.providers.fabrics.infiniband.adapters import names_a_host
from stages.discovery.providers.fabrics.infiniband.scan import PortKey, Scan

# The state may have to fit a ConfigMap. Of a larger fabric, only the adapters that now need it are saved.
_MOST_SAVED = 4096


class KnownHosts:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        # The last description of each adapter that named a host. The state is not loaded until the first scan.
        self._described: dict[PortKey, str] | None = None
        self._restored: dict[PortKey, str] = {}

    def restore(self, scan: Scan) -> tuple[Scan, list[Problem]]:
        known = self._described
        if known is None:
            known = self._memory.recall(dict[str, str]) or {}
        seen = {key: text for switch in scan.switches.values() for key, text in switch.adapters.items()}
        named = {
            key: text
            for key, text in seen.items()
            if known.get(key) == text or names_a_host(text.strip().partition(" ")[0])
        }
        # An adapter whose place in its host another has taken has been taken out.
        taken = {text for key, text in named.items() if known.get(key) != text}
        self._described = {key: text for key, text in known.items() if text not in taken} | named
        lost = self._restored = {
            key: self._described[key] for key in seen.keys() - named.keys() if key in self._described
        }
        if not lost:
            return scan, []
        switches = {
            switch_id: replace(switch, adapters={key: lost.get(key, text) for key, text in switch.adapters.items()})
            for switch_id, switch in scan.switches.items()
        }
        message = (
            f"no host name on {counted(len(lost), 'adapter')} that had one: {some(sorted(lost.values()))}. "
            "Each is still known by its GUID. Run rdma-ndd on those hosts"
        )
        return replace(scan, switches=switches), [Problem("unnamed-adapter", one_line(message), severity="note")]

    async def save(self) -> None:
        known = self._described or {}
        wanted = known if len(known) <= _MOST_SAVED else dict(islice(sorted(self._restored.items()), _MOST_SAVED))
        if wanted != (self._memory.recall(dict[str, str]) or {}):
            await self._memory.remember(wanted)
