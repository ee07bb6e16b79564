"""What `infiniband-bm` and `infiniband-k8s` share: all but where `ibnetdiscover` runs and where domains come from."""

import math
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

import anyio
from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.clients.command import Completed
from pipeline.errors import Failure, InputError, TopocastError, UpstreamError
from pipeline.formats.duration import Duration
from pipeline.model.cabling import Cabling
from pipeline.model.counters import UNREAD, Counters, PortErrors
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, FacetName
from pipeline.model.findings import Findings
from pipeline.model.host_names import NodeNames, match_names
from pipeline.model.inventory import Inventory
from pipeline.model.problems import Problem
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import attempt, compute
from pipeline.text import quoted, some
from stages.discovery.providers.fabrics.infiniband.capture import read_capture
from stages.discovery.providers.fabrics.infiniband.counters import parse_counters
from stages.discovery.providers.fabrics.infiniband.options import FabricOptions, ScanReader
from stages.discovery.providers.fabrics.infiniband.scan import Scan, merge_scans
from stages.discovery.providers.fabrics.infiniband.survey import Coverage, Survey
from stages.discovery.providers.nvlink import NO_ACCELERATOR, AcceleratorSection

_Adapter = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}(?::[1-9][0-9]{0,2})?\Z")]
# Each step stops with this share of its time used, so that the one around it can still report what it has.
_SHARE = 0.9
# ibnetdiscover exits with 0 however much of the fabric it has missed. Only these warnings tell.
_LOST_PACKET = re.compile(r"DR path|bad status|mad_?rpc|iberror|ibwarn.*time(?:d )?out|^(?!sudo:).*timed out").search


class LiveParams(FabricOptions, frozen=True):
    accelerator: AcceleratorSection = NO_ACCELERATOR
    # Each as `mlx5_0`, or `mlx5_0:2` for its second port.
    adapters: Annotated[tuple[_Adapter, ...], Meta(max_length=16)] = ()
    scan_timeout: Duration = Duration(120)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scan_timeout <= 0:
            raise InputError("scanTimeout must be more than zero")


class Output(Struct, frozen=True):
    stdout: bytes
    stderr: str
    # Set if the command failed.
    error: TopocastError | None = None

    @classmethod
    def of(cls, done: Completed) -> "Output":
        try:
            return cls(done.check().stdout, done.stderr)
        except TopocastError as error:
            return cls(done.stdout, done.stderr, error)


class Scanners(Struct, frozen=True):
    hosts: Sequence[str]
    # Runs a command on one of them.
    run: Callable[[str, Sequence[str]], Awaitable[Output]]
    # Those to try last.
    doubtful: Collection[str] = ()


P = TypeVar("P", bound=LiveParams)


class LiveProvider(Provider[P]):
    def __init__(self, params: P, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._reader = ScanReader(params, context)
        self._surveys = {adapter: Survey() for adapter in params.adapters or ("",)}

    @abstractmethod
    async def scanners(self, inventory: Inventory) -> Scanners: ...

    @abstractmethod
    async def domains(self, inventory: Inventory) -> Findings: ...

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return self._reader.sources()

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC] if self.params.accelerator.source == "none" else FACETS

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        if not inventory.members:
            return Findings.nothing(self.offered_facets())
        fabric = domains = Findings()

        async def find_fabric() -> None:
            nonlocal fabric
            found = await attempt(partial(self._fabric, inventory), what="the fabric scan", timeout=_time_left())
            fabric = Findings(fabric=found) if isinstance(found, Failure) else found

        async with anyio.create_task_group() as tasks:
            if FABRIC in self.context.facets:
                tasks.start_soon(find_fabric)
            if DOMAINS in self.context.facets and self.params.accelerator.source != "none":
                found = await attempt(partial(self.domains, inventory), what="the domain query", timeout=_time_left())
                domains = Findings(domains=found) if isinstance(found, Failure) else found
        return Findings(fabric.fabric, domains.domains, silent=fabric.silent | domains.silent)

    async def _fabric(self, inventory: Inventory) -> Findings:
        scanners, members = await self.scanners(inventory), inventory.members
        names = NodeNames([*members, *scanners.hosts], inventory.aliases)
        results: dict[str, Coverage | Failure] = {}

        async def survey(adapter: str) -> None:
            work = partial(
                self._surveys[adapter].run,
                members,
                scanners.hosts,
                partial(_scan_from, scanners, ["ibnetdiscover", *_through(adapter)]),
                partial(self._nodes_in, names),
                doubtful={*scanners.doubtful, *inventory.offline},
                first=inventory.with_gpus,
                timeout=_time_left() or math.inf,
            )
            results[adapter] = await attempt(work, what="the fabric scan")

        async with anyio.create_task_group() as tasks:
            for adapter in self._surveys:
                tasks.start_soon(survey, adapter)
        ordered = [results[adapter] for adapter in self._surveys]
        covered = [result for result in ordered if isinstance(result, Coverage)]
        failures = [result for result in ordered if isinstance(result, Failure)]
        if not covered:
            return Findings(failures[0])
        scans = [scan for coverage in covered for scan in coverage.scans]
        merged = await compute(partial(merge_scans, scans), size=sum(scan.size() for scan in scans))
        cabling = await self._reader.cabling(merged, inventory.names, is_live=True)
        if self.context.reads_counters:
            cabling = await self._with_counters(
                cabling, scanners, [one for one in results if isinstance(results[one], Coverage)]
            )
        gaps = [cabling.partial, *(failure.message for failure in failures)]
        gaps += (_unscanned(coverage, inventory) for coverage in covered)
        reasons = {
            name: f"no adapter on the scanned fabric carries this name, and the node's own scan failed: {error}"
            for coverage in covered
            for name, error in coverage.errors.items()
        }
        return Findings(
            replace(cabling, partial=next(filter(None, gaps), ""), reasons={**reasons, **cabling.reasons}),
            silent=frozenset.intersection(*(coverage.unknown for coverage in covered)),
        )

    async def _with_counters(self, cabling: Cabling, scanners: Scanners, adapters: Sequence[str]) -> Cabling:
        """Each node that scanned a subnet reads its counters. A failure costs only those."""
        ports, is_whole, notes = list[PortErrors](), True, list[Problem]()

        async def read(adapter: str, host: str) -> None:
            nonlocal is_whole
            work = partial(_counters_from, scanners, adapter, host)
            found = await attempt(work, what="ibqueryerrors", timeout=_time_left())
            is_whole = is_whole and isinstance(found, Counters) and found.is_whole
            if isinstance(found, Counters):
                ports.extend(found.ports)
            else:
                message = f"the error counters are not read: ibqueryerrors failed on {host}: {found.message}"
                notes.append(Problem(UNREAD, message, severity="note"))

        async with anyio.create_task_group() as tasks:
            for adapter in adapters:
                for host in self._surveys[adapter].scanners:
                    tasks.start_soon(read, adapter, host)
        notes.sort(key=lambda note: note.message)
        return replace(cabling, counters=Counters(ports, is_whole), problems=[*cabling.problems, *notes[:1]])

    async def _nodes_in(self, names: Collection[str], scan: Scan) -> Collection[str]:
        cabling = await self._reader.cabling(scan, names, is_live=True)

        def match() -> set[str]:
            matches = match_names(set[str]().union(*cabling.hosts.values()), names)
            # The last are the nodes that the options leave out.
            return {*matches.nodes.values(), *matches.ambiguous, *cabling.reasons}

        return await compute(match, size=scan.size() + len(names))


def _time_left() -> float | None:
    left = anyio.current_effective_deadline() - anyio.current_time()
    return round(left * _SHARE, 1) if math.isfinite(left) else None


def _through(adapter: str) -> list[str]:
    device, _, port = adapter.partition(":")
    return [*(["-C", device] if device else []), *(["-P", port] if port else [])]


async def _scan_from(scanners: Scanners, command: Sequence[str], host: str) -> Scan:
    output = await scanners.run(host, command)
    if output.error:
        raise output.error
    stdout, stderr = output.stdout, output.stderr
    try:
        scan = await read_capture(stdout, f"the scan from {host}")
    except InputError as error:
        said = f" It said: {quoted(stderr.strip()[-200:], 200)}" if stderr.strip() else ""
        raise UpstreamError(f"{str(error).rpartition('; ')[0] or error}.{said}") from error
    if gap := next(filter(_LOST_PACKET, stderr.splitlines()), ""):
        scan.partial = f"the scan from {host}: a part of the fabric did not answer: {quoted(gap, 160)}"
    return scan


async def _counters_from(scanners: Scanners, adapter: str, host: str) -> Counters:
    """The tool exits with 1 when it finds errors, so only its output tells whether it worked."""
    output = await scanners.run(host, ["ibqueryerrors", "--skip-sl", *_through(adapter)])
    try:
        return await compute(partial(parse_counters, output.stdout, "its output"), size=len(output.stdout) // 100)
    except InputError as error:
        raise (output.error or error) from None


def _unscanned(coverage: Coverage, inventory: Inventory) -> str:
    if not (nodes := sorted(coverage.cut_off - inventory.offline)):
        return ""
    cause = next((f". {node}: {coverage.errors[node]}" for node in nodes if node in coverage.errors), "")
    return f"the subnet of {some(nodes, 3)} could not be scanned{cause}"
