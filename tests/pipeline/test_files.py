import errno
import fcntl
import os

import anyio
import pytest

from pipeline.clients.files import read_bytes, read_file, replace_file, watch_file
from pipeline.errors import InputError, TopocastError


async def test_replacing_keeps_the_link_the_mode_and_the_owner(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(real, 12, 34)
    before = real.stat()
    link.symlink_to("real")
    await replace_file(link, b"new")
    after = real.stat()
    assert (link.is_symlink(), real.read_text(), sorted(tmp_path.iterdir())) == (True, "new", [link, real])
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_ino != before.st_ino


async def test_a_dead_writers_draft_is_cleared_and_a_living_ones_is_respected(tmp_path):
    target, draft = tmp_path / "out", tmp_path / ".out.topocast-draft"
    with draft.open("w") as living:
        fcntl.flock(living, fcntl.LOCK_EX)
        with pytest.raises(TopocastError, match="another write to it has not finished"):
            await replace_file(target, b"new")
    await replace_file(target, b"new")
    assert list(tmp_path.iterdir()) == [target]


async def test_a_pipe_or_an_oversized_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        await read_file(tmp_path / "pipe", 1 << 20)
    (tmp_path / "big").write_bytes(bytes((1 << 20) + 1))
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        await read_file(tmp_path / "big", 1 << 20)


async def test_a_swap_of_symlinks_as_in_a_mounted_configmap_is_noticed(tmp_path):
    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "config").write_text(version)
    (tmp_path / "..data").symlink_to("v1")
    (tmp_path / "config").symlink_to("..data/config")
    noticed = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch_file, tmp_path / "config", noticed.set)
        await anyio.sleep(0.2)
        assert not noticed.is_set()
        (tmp_path / "next").symlink_to("v2")
        (tmp_path / "next").replace(tmp_path / "..data")
        with anyio.fail_after(30):
            await noticed.wait()
        tasks.cancel_scope.cancel()


def test_running_out_of_descriptors_is_worth_another_try(tmp_path, monkeypatch):
    def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Too many open files") as raised:
        patch.setattr(os, "open", exhausted)
        read_bytes(tmp_path / "model.yaml", 100)
    assert raised.value.transient


async def test_a_watch_notices_an_editor_that_saves_by_renaming(tmp_path):
    config, draft = tmp_path / "config", tmp_path / "config.swp"
    config.write_text("old")
    draft.write_text("new")
    os.utime(draft, ns=(0, config.stat().st_mtime_ns))
    noticed = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch_file, config, noticed.set)
        await anyio.wait_all_tasks_blocked()
        draft.replace(config)
        with anyio.fail_after(30):
            await noticed.wait()
        tasks.cancel_scope.cancel()
