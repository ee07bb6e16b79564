import anyio
import pytest

from pipeline.clients.kubernetes.pacing import MAX_PAUSE, Pace
from pipeline.errors import InputError
from tests.support.components import virtual_time  # noqa: F401


async def starts(pace, count):
    began, times = anyio.current_time(), []
    for _ in range(count):
        async with pace.slot():
            times.append(round(anyio.current_time() - began, 3))
    return times


async def test_a_burst_passes_and_the_rest_keep_the_rate(monkeypatch):
    monkeypatch.setenv("KUBE_QPS", "2")
    monkeypatch.setenv("KUBE_BURST", "3")
    pace = Pace.from_environment()
    assert await starts(pace, 5) == [0, 0, 0, 0.5, 1]
    await anyio.sleep(100)
    assert await starts(pace, 4) == [0, 0, 0, 0.5]


@pytest.mark.parametrize("blank", ["", "0", " "])
async def test_with_no_limit_only_the_server_slows_us(monkeypatch, blank):
    monkeypatch.setenv("KUBE_QPS", blank)
    pace = Pace.from_environment()
    assert set(await starts(pace, 100)) == {0}
    pace.pause(3600)
    assert await starts(pace, 2) == [MAX_PAUSE, MAX_PAUSE]


@pytest.mark.parametrize(
    ("variable", "text"), [("KUBE_QPS", "-1"), ("KUBE_QPS", "fast"), ("KUBE_QPS", "nan"), ("KUBE_BURST", "1.5")]
)
async def test_a_bad_limit_is_an_input_error(monkeypatch, variable, text):
    monkeypatch.setenv(variable, text)
    with pytest.raises(InputError, match=variable):
        Pace.from_environment()
