"""Runs a command in a pod. Output counts only if the server also reports how the command ended."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio
import msgspec
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.command import MAX_OUTPUT_BYTES, Completed
from pipeline.clients.kubernetes.client import KubeClient, kube_client
from pipeline.clients.kubernetes.pods import KubePod
from pipeline.clients.kubernetes.resources import PODS, KubeError, Status, refusal
from pipeline.formats.duration import format_duration
from pipeline.text import one_line

if TYPE_CHECKING:
    import aiohttp

# Only the end of stderr is kept.
MAX_STDERR_BYTES = 64 << 10
# Each frame starts with the number of its channel.
_STDOUT, _STDERR, _ENDING = b"\x01", b"\x02", b"\x03"


class _Cause(Struct, frozen=True):
    reason: str = ""
    message: str = ""


class _Details(Struct, frozen=True):
    causes: list[_Cause] = []


class _Ending(Struct, frozen=True):
    status: str
    reason: str = ""
    message: str = ""
    details: _Details = _Details()


async def exec_in_pod(
    clients: Clients,
    pod: KubePod,
    command: Sequence[str],
    *,
    timeout: float,
    container: str = "",
    limit: int = MAX_OUTPUT_BYTES,
) -> Completed:
    """Any exit code is a result. A refusal, a cut-off stream, `timeout` or more than `limit` bytes is a `KubeError`."""
    client = await kube_client(clients)
    query = [("stdout", "true"), ("stderr", "true"), *(("command", word) for word in command)]
    if container := container or next(iter(pod.containers), ""):
        query.append(("container", container))
    title = f"{one_line(command[0])} in pod {pod.namespace}/{pod.name}"
    with client.failures_of(f"run {title}"), anyio.move_on_after(timeout):
        socket = await _connect(client, pod, query)
        try:
            return await _collect(socket, title, limit)
        finally:
            await socket.close()
    raise KubeError(f"cannot run {title}: it did not finish in time ({format_duration(timeout)})")


async def _connect(
    client: KubeClient, pod: KubePod, query: list[tuple[str, str]], *, renewed: bool = False
) -> "aiohttp.ClientWebSocketResponse[bool]":
    import aiohttp

    resource = PODS.within(pod.namespace)
    used, arguments = client.address(resource.path(pod.name, "exec"), {})
    closing = aiohttp.ClientWSTimeout(ws_close=1)
    try:
        async with client.pace.slot():
            socket: aiohttp.ClientWebSocketResponse[bool] = await client.session.ws_connect(
                params=query, protocols=["v4.channel.k8s.io"], timeout=closing, **arguments
            )
            return socket
    except aiohttp.WSServerHandshakeError as error:
        if error.status == 401 and not renewed:
            await client.renew(used)
            return await _connect(client, pod, query, renewed=True)
        # aiohttp does not pass on the body of a refusal.
        causes = {403: "grant topocast the verbs get and create on pods/exec", 404: "the pod is gone"}
        cause = causes.get(error.status, "check that the container runs and that its kubelet can be reached")
        raise refusal("create", resource, Status(error.status, cause), pod.name, "exec") from None


async def _collect(socket: "aiohttp.ClientWebSocketResponse[bool]", title: str, limit: int) -> Completed:
    stdout, stderr, ending = bytearray(), b"", b""
    async for frame in socket:
        if not isinstance(frame.data, bytes):
            break
        channel, content = frame.data[:1], frame.data[1:]
        if channel == _STDOUT:
            stdout += content
        elif channel == _STDERR:
            stderr = (stderr + content)[-MAX_STDERR_BYTES:]
        elif channel == _ENDING:
            ending = (ending + content)[:MAX_STDERR_BYTES]
        if len(stdout) > limit:
            raise KubeError(f"cannot run {title}: it printed more than {limit:,} bytes")
    if not ending:
        raise KubeError(f"cannot run {title}: the connection ended before the command did")
    code = _exit_code(msgspec.json.decode(ending, type=_Ending), title)
    return Completed(title, code, bytes(stdout), stderr.decode(errors="replace"))


def _exit_code(ending: _Ending, title: str) -> int:
    if ending.status == "Success":
        return 0
    for cause in ending.details.causes:
        if cause.message.isdecimal() and (cause.reason == "ExitCode" or ending.reason == "NonZeroExitCode"):
            return int(cause.message)
    raise KubeError(f"cannot run {title}: {one_line(ending.message[:600])}")
