"""Topograph's model format: a cluster written by hand."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from msgspec import Struct

from pipeline.clients.access import InputFile
from pipeline.errors import InputError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES, load_document
from pipeline.formats.params import Params, convert
from pipeline.model.facet import SwitchPath
from pipeline.model.hostlist import MAX_HOSTS, expand
from pipeline.model.topology import MAX_TIERS
from pipeline.supervision import compute
from pipeline.telemetry.logs import log
from pipeline.text import one_line

EMBEDDED_MODELS = Path(__file__).parent / "embedded"
DOMAIN_ANNOTATION = "accelerator.topology.test/domain"
SUB_DOMAIN_ANNOTATION = "accelerator.topology.test/sub-domain"
REGION_LABEL = "topology.kubernetes.io/region"
# Inheritance lets a small file give every host a great deal of text.
MAX_INHERITED_BYTES = 256 << 20
_BYTES_PER_KEY = 100


class _Switch(Params, frozen=True):
    switches: list[str] = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Entry(Params, frozen=True):
    switch: str = ""
    nodes: list[str] | str = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Document(Params, frozen=True):
    switches: dict[str, _Switch] = {}
    blocks: list[_Entry] = []


class HostGroup(Struct, frozen=True):
    """The hosts of one entry, with all that they inherit."""

    hosts: list[str]
    path: SwitchPath
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    # Roughly how many bytes each host inherits.
    weight: int = 0

    @property
    def region(self) -> str:
        return self.labels[REGION_LABEL]

    @property
    def domain(self) -> str | None:
        return self.annotations.get(DOMAIN_ANNOTATION) or None

    @property
    def sub_domain(self) -> str | None:
        return self.domain and (self.annotations.get(SUB_DOMAIN_ANNOTATION) or None)

    def below(self, switch: str | None, part: _Switch | _Entry, hosts: list[str]) -> "HostGroup":
        weight = self.weight + len(switch or "")
        for key, value in (*part.labels.items(), *part.annotations.items()):
            weight += _BYTES_PER_KEY + len(key) + len(value)
        return HostGroup(
            hosts,
            self.path if switch is None else (switch, *self.path),
            {**self.labels, **part.labels} if part.labels else self.labels,
            {**self.annotations, **part.annotations} if part.annotations else self.annotations,
            weight,
        )


_TOP = HostGroup([], (), {REGION_LABEL: "none"}, {})


async def read_model(file: InputFile) -> list[HostGroup]:
    data = await file.read(MAX_DOCUMENT_BYTES)
    return await compute(lambda: parse_model(data, file.name), size=len(data) // 8)


def parse_model(data: bytes, name: str) -> list[HostGroup]:
    document = load_document(data, name)
    unknown: list[str] = []
    try:
        model = convert(document, _Document, unknown=unknown)
        for warning in unknown[:5]:
            log.warning(f"{name}: {warning}")
        return _groups(model)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _groups(model: _Document) -> list[HostGroup]:
    if not model.blocks:
        raise InputError("the model declares no hosts; list them under blocks")
    forest = _Forest(model.switches)
    groups: list[HostGroup] = []
    declared: set[str] = set()
    inherited = 0
    for index, entry in enumerate(model.blocks):
        try:
            hosts = expand(entry.nodes, MAX_HOSTS - len(declared))
            if not hosts:
                raise InputError("the entry has no hosts; list them under nodes")
            expected = len(declared) + len(hosts)
            declared.update(hosts)
            if len(declared) != expected:
                uses = Counter(chain(hosts, *(group.hosts for group in groups)))
                raise InputError(
                    f"the host {one_line(next(h for h in hosts if uses[h] > 1))} is declared more than once"
                )
            groups.append((forest.at(entry.switch) if entry.switch else _TOP).below(None, entry, hosts))
            inherited += groups[-1].weight * (len(hosts) + len(groups[-1].path))
            if inherited > MAX_INHERITED_BYTES:
                raise InputError(f"the hosts inherit over {MAX_INHERITED_BYTES >> 20} MiB of labels and names in all")
        except InputError as error:
            raise InputError(f"blocks[{index}]: {error}") from error
    return groups


class _Forest:
    def __init__(self, switches: Mapping[str, _Switch]) -> None:
        self._switches = switches
        self._parents: dict[str, str] = {}
        self._inherited: dict[str, HostGroup] = {}
        for parent, switch in switches.items():
            for child in switch.switches:
                if (first := self._parents.setdefault(child, parent)) != parent:
                    raise InputError(one_line(f"the switch {child} has more than one parent: {first} and {parent}"))

    def at(self, name: str, below: tuple[str, ...] = ()) -> HostGroup:
        """What a host on that switch inherits."""
        if name not in self._inherited:
            if name not in self._switches and name not in self._parents:
                raise InputError(f"the switch {one_line(name)} is unknown; add it under switches")
            if name in below:
                raise InputError(f"the switch {one_line(name)} is part of a cycle")
            if len(below) >= MAX_TIERS:
                raise InputError(f"the switch {one_line(below[0])} has more than {MAX_TIERS} tiers above it")
            parent = self._parents.get(name)
            above = _TOP if parent is None else self.at(parent, (*below, name))
            self._inherited[name] = above.below(name, self._switches.get(name) or _Switch(), [])
        return self._inherited[name]
