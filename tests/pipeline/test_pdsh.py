import fcntl
import shutil
from functools import partial

import pytest

from pipeline.clients.pdsh import run_on_host, run_on_hosts
from pipeline.errors import TopocastError
from tests.rig.pdsh import install_ssh
from tests.support.kube import running, until
from tests.support.program import eventually


@pytest.fixture
def real_pdsh(fake_command):
    install_ssh(fake_command)


async def test_each_host_fails_alone(real_pdsh):
    command = """case $HOST in
        hung) echo half; sleep 30; echo late;;
        broken) echo half; printf 'no driver' >&2; exit 9;;
        quiet) ;;
        *) echo "I am $HOST"; echo; echo 'a: b'; echo warned >&2;;
    esac"""

    replies = await run_on_hosts(["n01", "n2", "hung", "broken", "quiet", "down-1"], command, timeout=5)

    assert [host for host, reply in replies.items() if reply.answered] == ["n01", "n2"]
    assert (replies["n01"].stdout, replies["n01"].stderr) == ("I am n01\n\na: b\n", "warned\n")
    assert (replies["hung"].error, replies["hung"].code) == ("no answer within 5s", None)
    assert (replies["broken"].error, replies["broken"].code) == ("no driver (exit code 9)", 9)
    assert (replies["quiet"].error, replies["quiet"].code) == ("", 0)
    assert "No route to host" in replies["down-1"].error
    assert replies["down-1"].code is None


@pytest.mark.parametrize("hosts", [["a", "a.one", "b.one"], ["a.one", "a.two"], ["127.0.0.1", "127.0.0.2"], ["a.one"]])
async def test_answers_reach_their_host_whatever_pdsh_does_to_domains(real_pdsh, hosts):
    replies = await run_on_hosts(hosts, "echo $HOST", timeout=30)
    assert {host: reply.stdout for host, reply in replies.items()} == {host: f"{host}\n" for host in hosts}


@pytest.mark.parametrize("transport", ["ssh", "exec"])
async def test_the_command_arrives_as_written(real_pdsh, monkeypatch, transport):
    monkeypatch.setenv("PDSH_RCMD_TYPE", transport)
    reply = await run_on_host("n1", "echo '%h %% %s' | cat; echo; echo end", timeout=30)
    assert reply.stdout == "%h %% %s\n\nend\n"


async def test_one_host_that_fails(real_pdsh):
    reply = await run_on_host("n1.example", "echo half; echo sorry >&2; exit 3", timeout=30)
    assert (reply.stdout, reply.error, reply.code) == ("half\n", "sorry (exit code 3)", 3)


async def test_long_lists_fit_and_odd_names_never_reach_pdsh(fake_command):
    fake_command("pdsh", 'test "$1 $2 $3" = "-R ssh -w" && echo "$4" | tr , "\\n" | sed "s/$/: ok/"')
    hosts = [f"{'n' * 240}{number}" for number in range(1500)]
    odd = ["-x", "^file", "a,b", "exec:a", "root@a", "a b", "n[1-2]", ""]

    replies = await run_on_hosts(hosts + odd, "true", timeout=30)

    assert [host for host, reply in replies.items() if reply.answered] == hosts
    assert {replies[name].error for name in odd} == {"this is not a host name"}


async def test_a_failing_pdsh_keeps_the_answers_that_it_gave(fake_command):
    fake_command("pdsh", "echo 'a: ok'; echo 'out of sockets' >&2; exit 1")
    replies = await run_on_hosts(["a", "b"], "true", timeout=30)
    assert replies["a"].answered
    assert replies["b"].error == "out of sockets (exit code 1)"


async def test_a_missing_pdsh_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not shutil.which("pdsh")
    with pytest.raises(TopocastError, match="cannot run pdsh"):
        await run_on_hosts(["a"], "true", timeout=30)


async def test_a_cancelled_run_leaves_no_ssh_behind(real_pdsh, tmp_path):
    lock, started = tmp_path / "lock", tmp_path / "started"
    command = f"exec flock {lock} sh -c 'touch {started}; sleep 120'"
    async with running(partial(run_on_host, "n1", command, timeout=300)):
        await until(started.exists)
    with lock.open() as file:
        eventually(lambda: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None, timeout=15)
