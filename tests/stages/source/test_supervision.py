from functools import partial

import anyio

from pipeline.clients.access import FileAccess
from pipeline.errors import UpstreamError
from pipeline.reading.params import Params
from pipeline.runtime.components import Source, SourceContext
from pipeline.runtime.status import Board
from pipeline.telemetry.tracing import LinkBudget
from stages.source import run_source
from tests.support.components import virtual_time  # noqa: F401
from tests.support.kube import running

OUTAGE_SECONDS = 600


class Interrupted(Source):
    uses_kubernetes = True

    async def watch(self, notify):
        if anyio.current_time() < OUTAGE_SECONDS:
            raise UpstreamError("the API server is away")
        await anyio.sleep_forever()


async def test_a_kubernetes_source_is_back_within_seconds_of_a_long_outage(tmp_path):
    source = Interrupted(Params(), SourceContext(name="nodes", clients=None, files=FileAccess(tmp_path)))
    outbox, triggers = anyio.create_memory_object_stream(1)
    board = Board()
    with outbox, triggers:
        async with running(partial(run_source, "nodes", source, outbox, budget=LinkBudget(), board=board)):
            await anyio.sleep(OUTAGE_SECONDS - 1)
            assert board.sources["nodes"].state == "failing"
            assert "may have missed changes" in (await triggers.receive()).reason
    assert anyio.current_time() <= OUTAGE_SECONDS + 3
    assert board.sources["nodes"].state == "ok"
