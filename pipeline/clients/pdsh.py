"""One shell command on many hosts, through `pdsh`. A host that fails or hangs costs only itself."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import anyio
from msgspec import Struct

from pipeline.clients.command import Completed, run_command
from pipeline.errors import TopocastError, sole_error
from pipeline.formats.duration import format_duration
from pipeline.model.host_names import Aliases, NodeNames, aliases_of
from pipeline.model.topology import is_host_name
from pipeline.text import one_line

# 400 names of the longest kind still fit in the 128 KiB that Linux allows one argument.
_BATCH = 400
_FANOUT = 64
_BATCHES_AT_ONCE = 2
_CONNECT_SECONDS = 10
# pdsh looks at its timers every two seconds.
_GRACE_SECONDS = 5
_SSH_FAILED = 255

_NOTICE = re.compile(r"pdsh@\S*: (\S+): (.*)").fullmatch
_EXIT_CODE = re.compile(r"exited with exit code ([0-9]{1,3})").search
_PLACEHOLDER = re.compile("%[hun%]")


class Reply(Struct, frozen=True):
    stdout: str = ""
    stderr: str = ""
    # Why the output cannot be trusted, on one line. Empty if the command succeeded.
    error: str = ""
    # The command's exit code. `None` if the host was not reached, or the command did not end.
    code: int | None = 0
    # Whether the login itself failed, so that another name for the host may do better.
    unreached: bool = False

    @property
    def answered(self) -> bool:
        return not self.error and bool(self.stdout.strip())


async def run_on_hosts(
    hosts: Collection[str], command: str, *, timeout: float, labelled: bool = True
) -> dict[str, Reply]:
    """A reply for every host. `timeout` is each host's. Raises `TopocastError` only if pdsh cannot be started.

    `command` must end its output with a newline, or pdsh joins the next host's line to it.
    A node with aliases is reached by its host name, or failing that by its address.
    Without `labelled` there must be one host, and a long output is spared the cost of a label on each line.
    """
    aliases = aliases_of(hosts)
    untried = {host: aliases.get(host, (host,)) for host in hosts}
    replies: dict[str, Reply] = {}
    while untried:
        found = await _run_in_batches([names[0] for names in untried.values()], command, timeout, labelled)
        replies |= {host: found[names[0]] for host, names in untried.items()}
        untried = {host: names[1:] for host, names in untried.items() if names[1:] and replies[host].unreached}
    return replies


async def _run_in_batches(hosts: Sequence[str], command: str, timeout: float, labelled: bool) -> dict[str, Reply]:
    replies = dict.fromkeys(hosts, Reply(error="this is not a host name", code=None))
    slots = anyio.Semaphore(_BATCHES_AT_ONCE)

    async def run_batch(batch: Sequence[str]) -> None:
        async with slots:
            replies.update(await _run(batch, command, timeout, labelled))

    try:
        async with anyio.create_task_group() as tasks:
            for batch in _batches([*filter(is_host_name, replies)]):
                tasks.start_soon(run_batch, batch)
    except ExceptionGroup as group:
        raise sole_error(group) from None
    return replies


async def run_on_host(host: str, command: str, *, timeout: float, aliases: Aliases | None = None) -> Reply:
    return (await run_on_hosts(NodeNames([host], aliases or {}), command, timeout=timeout, labelled=False))[host]


def _batches(hosts: Sequence[str]) -> Iterator[Sequence[str]]:
    # pdsh drops a shared domain from its labels, which would make `a.example` look like `a`.
    for group in ([host for host in hosts if "." not in host], [host for host in hosts if "." in host]):
        for start in range(0, len(group), _BATCH):
            yield group[start : start + _BATCH]


async def _run(hosts: Sequence[str], command: str, timeout: float, labelled: bool) -> dict[str, Reply]:
    transport = os.environ.get("PDSH_RCMD_TYPE") or "ssh"
    if transport in ("ssh", "exec"):
        command = _PLACEHOLDER.sub(lambda found: found[0].replace("%", "%%"), command)
    words = ["sh", "-c", command] if transport == "exec" else [command]
    seconds = math.ceil(timeout)
    connect = min(seconds, _CONNECT_SECONDS)
    limits = {"FANOUT": _FANOUT, "PDSH_CONNECT_TIMEOUT": connect, "PDSH_COMMAND_TIMEOUT": seconds}
    try:
        done = await run_command(
            ["pdsh", "-R", transport, *([] if labelled else ["-N"]), "-w", ",".join(hosts), *words],
            timeout=math.ceil(len(hosts) / _FANOUT) * (seconds + _GRACE_SECONDS) + connect,
            env={name: str(value) for name, value in limits.items()},
        )
    except TopocastError as error:
        if not error.transient:
            raise
        return dict.fromkeys(hosts, Reply(error=str(error), code=None))
    return _replies(hosts, done, timeout, labelled)


def _replies(hosts: Sequence[str], done: Completed, timeout: float, labelled: bool) -> dict[str, Reply]:
    labels = {host.partition(".")[0]: host for host in hosts} | {host: host for host in hosts}
    stdout: dict[str | None, list[str]] = defaultdict(list)
    stderr: dict[str | None, list[str]] = defaultdict(list)
    notices: dict[str, str] = {}

    def sort_line(line: str, into: dict[str | None, list[str]]) -> None:
        label, _, rest = line.partition(":")
        if label in labels:
            into[labels[label]].append(rest.removeprefix(" ") + "\n")
        elif line:
            into[None if labelled else hosts[0]].append(line + "\n")

    if labelled or done.stdout.startswith(tuple(f"{label}: ".encode() for label in labels)):
        for line in done.text.split("\n"):
            sort_line(line, stdout)
    else:
        stdout[hosts[0]].append(done.text)
    for line in done.stderr.split("\n"):
        # A host's last words, if they lack a newline, come before the notice on the same line.
        before, mark, after = line.partition("pdsh@")
        if mark and (notice := _NOTICE(mark + after.rstrip())) and notice[1] in labels:
            notices.setdefault(labels[notice[1]], notice[2])
            line = before
        sort_line(line, stderr)

    def reply(host: str) -> Reply:
        out, err = "".join(stdout[host]), "".join(stderr[host])
        if notice := notices.get(host):
            return _failed(out, err, notice, timeout)
        return _unnoticed(out, err, "".join(stderr[None]), done.code, is_alone=len(hosts) == 1)

    return {host: reply(host) for host in hosts}


def _unnoticed(out: str, err: str, pdsh_said: str, code: int, *, is_alone: bool) -> Reply:
    """The reply of a host about which pdsh printed no notice. `code` is that of pdsh itself."""
    # A pdsh that was killed may have cut any host's output short.
    if code < 0 or (code and (is_alone or not out)):
        said = _last_words(err or pdsh_said or out)
        return Reply(out, err, f"{said or 'pdsh failed'} (exit code {code})", None, not out)
    return Reply(out, err, _last_words(err), None, True) if err.strip() and not out else Reply(out, err)


def _failed(out: str, err: str, notice: str, timeout: float) -> Reply:
    """The reply of a host about which pdsh printed a notice."""
    if found := _EXIT_CODE(notice):
        code = int(found[1])
        error = f"{_last_words(err or out) or 'failed'} (exit code {code})"
        return Reply(out, err, error, None, not out) if code == _SSH_FAILED else Reply(out, err, error, code)
    if "command timeout" in notice:
        return Reply(out, err, f"no answer within {format_duration(timeout)}", None)
    return Reply(out, err, _last_words(notice), None, not out)


def _last_words(text: str) -> str:
    return one_line(" ".join(text[-300:].split()))
