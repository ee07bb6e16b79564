"""Stands in for the kubelet behind the real API server, and answers pod exec as a test says."""

import asyncio
import json
import ssl
import threading
from dataclasses import dataclass

from aiohttp import web

_STDOUT, _STDERR, _STATUS = b"\x01", b"\x02", b"\x03"


@dataclass(frozen=True)
class Call:
    namespace: str
    pod: str
    container: str
    command: list[str]


@dataclass(frozen=True)
class Answer:
    stdout: str | bytes = ""
    stderr: str | bytes = ""
    exit_code: int = 0
    delay: float = 0
    # After the output: never finish, or close with no exit status.
    hang: bool = False
    cut_off: bool = False
    frame_size: int = 32 * 1024


def _status(exit_code):
    if not exit_code:
        return {"metadata": {}, "status": "Success"}
    return {
        "metadata": {},
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: exit code {exit_code}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(exit_code)}]},
    }


class Kubelet:
    """`answers` maps a pod's name to an Answer or to a function from Call to Answer. Other pods get `default`."""

    def __init__(self, certificate, key):
        self.answers, self.calls = {}, []
        self.default = Answer(stderr="command not found\n", exit_code=127)
        self.most_at_once = self._at_once = 0
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = self._run(self._start(tls))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self, tls):
        app = web.Application()
        app.router.add_get("/exec/{namespace}/{pod}/{container}", self._exec)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        return self._runner.addresses[0][1]

    async def _exec(self, request):
        call = Call(**request.match_info, command=request.query.getall("command", []))
        self.calls.append(call)
        answer = self.answers.get(call.pod, self.default)
        answer = answer(call) if callable(answer) else answer
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], timeout=1)
        await socket.prepare(request)
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            await asyncio.sleep(answer.delay)
            for channel, output in ((_STDOUT, answer.stdout), (_STDERR, answer.stderr)):
                data = output.encode() if isinstance(output, str) else output
                for start in range(0, len(data), answer.frame_size):
                    await socket.send_bytes(channel + data[start : start + answer.frame_size])
            if answer.hang:
                async for _ in socket:
                    pass
            elif not answer.cut_off:
                await socket.send_bytes(_STATUS + json.dumps(_status(answer.exit_code)).encode())
        finally:
            self._at_once -= 1
        await socket.close()
        return socket

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
