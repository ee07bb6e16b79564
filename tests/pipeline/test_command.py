from pathlib import Path

import pytest

from pipeline.clients.command import run_command
from pipeline.errors import TopocastError
from tests.support.program import eventually


def is_gone(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().split()[2] == "Z"
    except FileNotFoundError:
        return True


async def test_a_failure_says_what_the_program_said():
    done = await run_command(["sh", "-c", "echo out; echo broken >&2; exit 3"], timeout=30)
    assert (done.code, done.text) == (3, "out\n")
    with pytest.raises(TopocastError, match=r"sh -c: broken \(exit code 3\)"):
        done.check()


async def test_a_hanging_program_is_ended_with_its_children(tmp_path):
    with pytest.raises(TopocastError, match="did not finish within 2s"):
        await run_command(["sh", "-c", f"sleep 600 & echo $! >{tmp_path}/pid; wait"], timeout=2)
    eventually(lambda: is_gone((tmp_path / "pid").read_text()))


async def test_a_child_left_behind_neither_holds_us_up_nor_survives():
    done = await run_command(["sh", "-c", "sleep 600 & echo $!"], timeout=60)
    eventually(lambda: is_gone(done.text))


async def test_a_flood_is_cut_off():
    with pytest.raises(TopocastError, match="printed more than 1 MiB"):
        await run_command(["yes"], timeout=60, limit=1 << 20)


async def test_a_missing_program_is_no_outage():
    with pytest.raises(TopocastError, match="cannot run no-such-program") as raised:
        await run_command(["no-such-program"], timeout=30)
    assert not raised.value.transient
