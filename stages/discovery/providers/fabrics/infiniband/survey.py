"""Chooses the nodes that scan: one for each subnet, another when one fails, and few that can add nothing."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import chain

import anyio
from anyio.abc import ObjectSendStream
from msgspec import Struct

from pipeline.errors import Failure, TopocastError
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log
from pipeline.text import counted, some
from stages.discovery.providers.fabrics.infiniband.scan import Scan

# In one run: failed scans before any has worked, failed scans after that, and scans that show no new switch.
MAX_FAILURES_AT_FIRST = 32
MAX_FAILURES = 8
MAX_REPEATS = 3
MAX_SUBNETS = 64
# A node whose scan showed nothing new is believed for this long.
SETTLED_SECONDS = 3600.0
# A scan that takes this long, and three times as long as the last good one, may be hanging: another starts beside it.
PATIENCE_SECONDS = 10.0
MAX_AT_ONCE = 4

ScanFrom = Callable[[str], Awaitable[Scan]]
NodesIn = Callable[[Scan], Awaitable[Collection[str]]]


class Coverage(Struct, frozen=True):
    scans: Sequence[Scan]
    # The nodes that may be on a subnet which was not scanned.
    unknown: frozenset[str]
    # Of those, the ones that were on such a subnet before.
    cut_off: frozenset[str]
    # Why each node's last scan failed.
    errors: Mapping[str, str]


class _Try(Struct, frozen=True):
    at: float
    # Empty if the scan worked.
    error: str


class Survey:
    """Remembers between runs who could scan, who could not, and which subnet each node is on."""

    def __init__(self) -> None:
        self.scanners: list[str] = []
        self.wasted: dict[str, _Try] = {}
        # By node, the switches of the subnet that it was last seen on.
        self.subnets: dict[str, frozenset[str]] = {}
        self.patience = PATIENCE_SECONDS

    async def run(
        self,
        nodes: Collection[str],
        hosts: Sequence[str],
        scan_from: ScanFrom,
        nodes_in: NodesIn,
        *,
        doubtful: Collection[str] = (),
        first: Collection[str] = (),
        timeout: float = math.inf,
    ) -> Coverage:
        """Find `nodes` by scanning from `hosts`, the `doubtful` ones last. Raises if no scan works.

        Those in `first` have GPUs. A scan from another node may find them all on the storage fabric, and end the run.
        """
        known = {*nodes, *hosts}
        self.wasted = {host: tried for host, tried in self.wasted.items() if host in known}
        self.subnets = {node: subnet for node, subnet in self.subnets.items() if node in known}
        run = _Run(self, set(nodes), self._ordered(hosts, doubtful, first), scan_from, nodes_in)
        await run.scan(timeout)
        if not run.scans:
            raise run.failure()
        self.scanners = run.scanners
        scanned = {subnet: run.covers(subnet) for subnet in set(self.subnets.values())}
        unknown = frozenset(node for node in run.unseen if node not in self.subnets or not scanned[self.subnets[node]])
        errors = {host: tried.error for host, tried in self.wasted.items() if tried.error}
        return Coverage(run.scans, unknown, unknown.intersection(self.subnets), errors)

    def _ordered(self, hosts: Sequence[str], doubtful: Collection[str], first: Collection[str]) -> list[str]:
        def rank(host: str) -> tuple[bool, bool, bool, float, bool]:
            tried = self.wasted.get(host)
            is_later = host not in first or host in doubtful or tried is not None
            return (
                is_later,
                host not in self.scanners,
                host in doubtful,
                tried.at if tried else -1,
                host not in self.subnets,
            )

        return sorted(_spread(hosts), key=rank)


def _spread(hosts: Sequence[str]) -> list[str]:
    """Unlike hosts first: hosts with like names tend to share a subnet, or to have no adapter, or to be down."""
    families: dict[str, list[str]] = {}
    for host in hosts:
        families.setdefault(host.partition(".")[0].rstrip("0123456789"), []).append(host)
    # Ordering by reversed bits takes the first, the middle, the quarters, and so on.
    halved = (
        [family[index] for index in sorted(range(len(family)), key=lambda index: f"{index:020b}"[::-1])]
        for family in families.values()
    )
    rounds: list[list[str]] = []
    for family in halved:
        rounds += ([] for _ in range(len(family) - len(rounds)))
        for hosts_of_round, host in zip(rounds, family, strict=False):
            hosts_of_round.append(host)
    return [*chain.from_iterable(rounds)]


class _Run:
    def __init__(
        self, memory: Survey, unseen: set[str], hosts: Sequence[str], scan_from: ScanFrom, nodes_in: NodesIn
    ) -> None:
        self.unseen = unseen
        self.scans: list[Scan] = []
        self.scanners: list[str] = []
        self._memory, self._hosts, self._scan_from, self._nodes_in = memory, iter(hosts), scan_from, nodes_in
        self._seen: set[str] = set()
        self._switches: set[str] = set()
        self._running: dict[str, anyio.CancelScope] = {}
        self._failures: dict[str, Failure] = {}
        self._repeats = 0
        self._retried = False

    def covers(self, subnet: frozenset[str]) -> bool:
        return not self._switches.isdisjoint(subnet)

    async def scan(self, timeout: float) -> None:
        deadline = anyio.current_time() + timeout
        results, inbox = anyio.create_memory_object_stream[tuple[str, Scan | Failure]](MAX_AT_ONCE)
        with results, inbox:
            async with anyio.create_task_group() as tasks:
                while self.unseen and (left := deadline - anyio.current_time()) > 0:
                    if len(self._running) < MAX_AT_ONCE and (host := self._next_host()):
                        self._running[host] = anyio.CancelScope()
                        tasks.start_soon(self._try, host, self._running[host], results)
                    if not self._running:
                        break
                    result = None
                    with anyio.move_on_after(min(self._memory.patience, timeout / 3, left)):
                        result = await inbox.receive()
                    if result:
                        await self._take(*result)
                tasks.cancel_scope.cancel()
        for host in [*self._running]:
            await self._take(host, Failure("ibnetdiscover did not finish in time", transient=True))

    async def _try(
        self, host: str, scope: anyio.CancelScope, results: ObjectSendStream[tuple[str, Scan | Failure]]
    ) -> None:
        with scope:
            started = anyio.current_time()
            # A node that hung last time must not hold up every run for the full time.
            limit = self._memory.patience if self._is_long_shot(host) else None
            result = await attempt(partial(self._scan_from, host), what=f"the scan from {host}", timeout=limit)
            if isinstance(result, Scan):
                self._memory.patience = max(PATIENCE_SECONDS, round(3 * (anyio.current_time() - started)))
            await results.send((host, result))

    def _next_host(self) -> str | None:
        most = MAX_FAILURES if self.scans else MAX_FAILURES_AT_FIRST
        if len(self._failures) >= most or self._repeats >= MAX_REPEATS or len(self.scanners) >= MAX_SUBNETS:
            return None
        for host in self._hosts:
            if host in self._seen:
                continue
            if not self._is_long_shot(host):
                return host
            # Each run takes only the one that has waited longest.
            tried = self._memory.wasted[host]
            if not self._retried and (tried.error or anyio.current_time() - tried.at > SETTLED_SECONDS):
                self._retried = True
                return host
        return None

    def _is_long_shot(self, host: str) -> bool:
        """It was tried in vain before, and no subnet is known to be waiting for it."""
        subnet = self._memory.subnets.get(host)
        return bool(self.scans) and host in self._memory.wasted and (not subnet or self.covers(subnet))

    async def _take(self, host: str, result: Scan | Failure) -> None:
        memory = self._memory
        self._running.pop(host, None)
        if isinstance(result, Failure):
            log.debug("a scan failed", host=host, error=result.message)
            self._failures[host] = result
            memory.wasted[host] = _Try(anyio.current_time(), result.message)
            return
        subnet = frozenset(result.switches)
        if self._switches.issuperset(subnet):
            self._repeats += 1
            memory.wasted[host] = _Try(anyio.current_time(), result.partial)
        else:
            if not self.scans:
                self._failures.clear()
            self.scanners.append(host)
            memory.wasted.pop(host, None)
        self.scans.append(result)
        self._switches |= subnet
        found = await self._nodes_in(result)
        self._seen.update(found)
        self.unseen.difference_update(found)
        memory.subnets.update(dict.fromkeys([host, *found], subnet))
        for node in memory.wasted.keys() & found:
            del memory.wasted[node]
        for other in self._seen.intersection(self._running):
            self._running.pop(other).cancel()

    def failure(self) -> TopocastError:
        if not self._failures:
            return TopocastError("there is no node to run ibnetdiscover on", status=502)
        hosts = sorted(self._failures)
        first = self._failures[hosts[0]]
        tried = f"ibnetdiscover failed on {counted(len(hosts), 'node')} ({some(hosts, 3)})"
        return TopocastError(f"{tried}. {hosts[0]}: {first.message}", status=502, transient=first.transient)
