"""Look, patch what differs, wait, and look again."""

import random
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

import anyio
from msgspec import Struct, field

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.resources import NODES, Stored
from pipeline.errors import Failure
from pipeline.model.inventory import broker_mark
from pipeline.supervision import attempt, backoff
from pipeline.telemetry.logs import log
from topocast.broker.provider import NodeProvider

T = TypeVar("T")

STEP_SECONDS = 60.0
# While something is missing it is looked for sooner, but not for ever: most GPUs never join an NVLink domain.
EAGER_LOOKS = 60
EAGER_SECONDS = 5.0


class _Spec(Struct, frozen=True):
    provider_id: str = field(name="providerID", default="")


class _Node(Stored, frozen=True):
    spec: _Spec = _Spec()


class Agent:
    def __init__(
        self, name: str, provider: NodeProvider, clients: Clients, interval: float, installation: str = ""
    ) -> None:
        # Set once the Node has its identity. Later trouble does not unset it, since a restart would mend none.
        self.ready = False
        self._name, self._provider, self._clients, self._interval = name, provider, clients, interval
        self._mark = broker_mark(installation) if installation else ""
        self._identity: dict[str, Mapping[str, str]] = {}
        self._troubles: dict[str, str] = {}

    async def run(self) -> None:
        unfinished = 0
        while True:
            unfinished = 0 if await self.look() else unfinished + 1
            # The spread keeps brokers that started together from asking the API server together.
            await anyio.sleep(pause_after(unfinished, self._interval) * random.uniform(0.8, 1))

    async def look(self) -> bool:
        """Whether the Node now has all that it can have."""
        facts = await self._step("reading the hardware", partial(self._provider.look, self._name))
        if facts and self._is_news("lacking", facts.lacking):
            log.info("the Node has nothing to report yet", reason=facts.lacking)
        if not (node := await self._step("reading the Node", self._read)):
            return False
        identity = await self._step("finding the Node's identity", partial(self._identify, node))
        wanted = {**(identity or {}), **(facts.annotations if facts else {})}
        if self._mark:
            marked = {*node.annotations.get(self._mark, "").split(","), *(key for key in wanted if wanted[key])} - {""}
            wanted[self._mark] = ",".join(sorted(marked)) or None
        edits = {key: value for key, value in wanted.items() if node.annotations.get(key) != value}
        if edits and not await self._step("annotating the Node", partial(self._patch, node, edits)):
            return False
        self.ready = self.ready or identity is not None
        return identity is not None and facts is not None and not facts.lacking

    async def _step(self, what: str, work: Callable[[], Awaitable[T]]) -> T | None:
        result = await attempt(work, what=what, timeout=STEP_SECONDS)
        if self._is_news(what, result.message if isinstance(result, Failure) else ""):
            log.warning(f"{what} failed and will be tried again", error=self._troubles[what])
        return None if isinstance(result, Failure) else result

    def _is_news(self, topic: str, trouble: str) -> bool:
        before, self._troubles[topic] = self._troubles.get(topic), trouble
        return bool(trouble) and trouble != before

    async def _read(self) -> KubeNode:
        found = await (await kube_client(self._clients)).request("get", NODES, self._name, into=_Node)
        metadata = found.metadata
        return KubeNode(metadata.name, metadata.uid, metadata.labels, metadata.annotations, found.spec.provider_id)

    async def _identify(self, node: KubeNode) -> Mapping[str, str]:
        if node.uid not in self._identity:
            self._identity = {node.uid: await self._provider.identity_annotations(node)}
        return self._identity[node.uid]

    async def _patch(self, node: KubeNode, edits: Mapping[str, str | None]) -> Stored:
        client = await kube_client(self._clients)
        body = {"metadata": {"uid": node.uid, "annotations": edits}}
        written = await client.request("patch", NODES, node.name, into=Stored, body=body)
        changes = [f"{key}-" if value is None else f"{key}={value}" for key, value in sorted(edits.items())]
        log.info("annotated the Node", changes=changes)
        return written


def pause_after(unfinished: int, interval: float) -> float:
    """The wait after that many looks in a row at which something was missing."""
    if not 0 < unfinished <= EAGER_LOOKS:
        return interval
    return backoff(unfinished, first=1, longest=min(EAGER_SECONDS, interval))
