"""A source that fails is started again."""

import anyio

from tests.support.scripted import findings, outage
from topocast.plugin import Source

OUTAGE_SECONDS = 605


class Interrupted(Source):
    uses_kubernetes = True

    async def watch(self, notify):
        if anyio.current_time() < OUTAGE_SECONDS:
            raise outage("the API server is away")
        await anyio.sleep_forever()


async def test_a_kubernetes_source_is_back_within_seconds_of_a_long_outage(site):
    site.install(Interrupted)
    await site.start(findings({"n1": "a"}), slurm=["n1"], sources=[{"kind": "interrupted"}], wait=OUTAGE_SECONDS - 1)
    assert (await site.status())["sources"]["interrupted"]["state"] == "failing"
    site.provider.answer = findings({"n1": "b"})
    await anyio.sleep(4.1)
    assert ((await site.status())["sources"]["interrupted"]["state"], site.target.leaves) == ("ok", {"n1": "b"})
    assert "may have missed changes" in (await site.history())[0]["cause"]
