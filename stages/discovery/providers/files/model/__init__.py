"""Provider `test`: a model file in place of a cluster, and faked answers for testing clients."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from pipeline.errors import InputError, TopocastError
from pipeline.formats.params import Params, convert
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.files.model.format import EMBEDDED_MODELS, HostGroup, read_model

T = TypeVar("T")

_NOT_IN_MODEL = "the model puts it on no switch and in no domain"
# With no model, Topograph serves this tree: the node numbers on each leaf.
_DEFAULT_LEAVES = {"S2": (201, 202, 205), "S3": (304, 305, 306)}


class ModelParams(Params, frozen=True):
    model_file_name: str = ""
    generate_response_code: int = 202
    topology_response_code: int = 200
    error_message: str = ""
    testcase_name: str = ""
    description: str = ""


class _Submission(Params, frozen=True):
    generate_response_code: int = 202
    error_message: str = ""


def faked_submission(params: Mapping[str, Any] | None) -> None:
    """Raise the error that the parameters ask `POST /v1/generate` itself to answer with, if any."""
    asked = convert(params, _Submission, "provider.params")
    if asked.generate_response_code != 202:
        raise _faked(asked.generate_response_code, asked.error_message)


def _faked(code: int, message: str) -> TopocastError:
    if code == 202 or 400 <= code <= 599:
        return TopocastError(message, status=code)
    return InputError("Unsupported response code.")


class ModelProvider(Provider[ModelParams]):
    lists_nodes = True

    def __init__(self, params: ModelParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        name = params.model_file_name
        self._file = context.files.input(name, embedded=EMBEDDED_MODELS) if name else None

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [("file", {"path": str(self._file.path)})] if self._file and self._file.path else []

    async def discover(self, inventory: Inventory | None) -> Findings:
        if self.params.topology_response_code != 200:
            raise _faked(self.params.topology_response_code, self.params.error_message)
        findings = await self._read()
        if inventory is None or inventory.fixed or findings.inventory is None:
            return findings
        # A scheduler's list takes the place of the model's, and is matched to it by name.
        return replace(findings, inventory=None, identities=findings.inventory.members)

    async def _read(self) -> Findings:
        if self._file is None:
            return _default_tree()
        groups = await read_model(self._file)
        return await compute(lambda: model_findings(groups), size=sum(len(group.hosts) for group in groups))


def model_findings(groups: Sequence[HostGroup]) -> Findings:
    def by_host(value_of: Callable[[HostGroup], T | None]) -> dict[str, T]:
        return {host: value for group in groups if (value := value_of(group)) for host in group.hosts}

    regions = ((group.hosts, group.region) for group in groups)
    members = {host: Identity(f"i-{host}", region) for hosts, region in regions for host in hosts}
    pathless = by_host(lambda group: None if group.path else _NOT_IN_MODEL)
    return Findings(
        Fabric(by_host(lambda group: group.path), reasons=pathless, answered=pathless),
        Domains(
            by_host(lambda group: group.domain),
            by_host(lambda group: group.sub_domain),
            answered=members,
            is_nominal=True,
        ),
        Inventory.of(members),
        no_topology=True,
        labels=by_host(lambda group: group.labels),
        verbatim=True,
    )


def _default_tree() -> Findings:
    nodes = [(leaf, number) for leaf, numbers in _DEFAULT_LEAVES.items() for number in numbers]
    members = {f"Node{number}": Identity(f"I{number // 100}{number % 10}") for _, number in nodes}
    fabric = Fabric({f"Node{number}": (leaf, "S1") for leaf, number in nodes})
    return Findings(fabric, inventory=Inventory.of(members), verbatim=True)
