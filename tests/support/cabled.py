"""A server that follows the saved capture of a hall, for scenarios about cables."""

import anyio

from tests.support.halls import Hall

_TIMEOUT = "src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,7 Attr 0x11:0) bad status 110; Connection timed out\n"


class Cabled:
    """Twelve nodes that Slurm lists, in three units of four rails. A minute passes before each scan."""

    def __init__(self, site):
        self.site, self.hall = site, Hall.built([[4, 4, 4]])
        site.slurm.nodes = sorted({wire.host for wire in self.hall.wires if wire.host})
        self.save()

    def save(self, *without, partial=False):
        """`without` holds wires, switches, adapters or hosts."""
        hall = Hall()
        hall.descriptions = self.hall.descriptions
        hall.wires = [wire for wire in self.hall.wires if wire not in without]
        hall.remove(*without)
        (self.site.folder / "fabric.txt").write_text(_TIMEOUT * partial + hall.capture())

    async def start(self, **settings):
        await self.site.start(provider={"name": "infiniband-file", "params": {"path": "fabric.txt"}}, **settings)

    async def scan(self, *without, partial=False):
        await anyio.sleep(60)
        self.save(*without, partial=partial)
        return await self.site.rescan()
