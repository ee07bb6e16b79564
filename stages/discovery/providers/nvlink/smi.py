"""A node's NVLink domain as `nvidia-smi` reports it: the cluster's UUID and the clique."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.pdsh import Reply, run_on_hosts
from pipeline.errors import Failure, UpstreamError
from pipeline.model.findings import Domains, Findings
from pipeline.model.host_names import NodeNames
from pipeline.model.hostlist import compress
from pipeline.model.inventory import Inventory
from pipeline.model.pools import grouped
from pipeline.model.problems import Problem
from pipeline.text import counted, quoted, some
from stages.discovery.providers.nvlink.health import SHORT_REPORT, complaint, complaints_in

QUERY = (
    "nvidia-smi",
    "--query-gpu=fabric.clusterUuid,fabric.cliqueId,fabric.state,fabric.status",
    "--format=csv,noheader",
)
QUERY_SECONDS = 20.0

NOT_REGISTERED = (
    "its GPUs are in no NVLink domain yet; if they should be, check the fabric's state with nvidia-smi -q on the node"
)
_DOMAIN = re.compile(r"(?![0-]+\.)[A-Za-z0-9][A-Za-z0-9-]{0,63}\.[0-9]{1,10}").fullmatch

# nvidia-smi puts an error in brackets where the value belongs. Only these two say that there is no value.
_ERROR = re.compile(r"\[(?!N/A\]|Not Supported\])[^]]*\]|ERR!|Unknown Error", re.IGNORECASE).search
_NO_GPU = re.compile("No devices were found|Unable to determine the device handle|NVIDIA-SMI has failed").search
# These two reasons are about the login and not the GPUs. In a pod, any reason may be about the container.
_NO_DRIVER = re.compile("Failed to initialize NVML(?!: Insufficient Permissions|: GPU access blocked).*").search


class Clique(Struct, frozen=True):
    domain: str = ""
    # Why there is no domain.
    reason: str = ""
    # What it said of GPUs that could not answer, or whose fabric is in a bad state.
    error: str = ""
    # If its GPUs disagree, the domain that most of them are in.
    mostly: str = ""


def is_domain(text: str) -> bool:
    """False for all that stands in until a GPU has registered: `N/A`, `[N/A]`, `In Progress`, a UUID of zeros."""
    return bool(_DOMAIN(text))


def parse_clique(output: str) -> Clique:
    """Raises `UpstreamError` if the output is no answer to `QUERY`."""
    found, errors, states = Counter[str](), list[str](), list[str]()
    for line in map(str.strip, output.splitlines()):
        if not line or line.startswith("WARNING"):
            continue
        fields = [field.strip() for field in line.split(",")]
        if len(fields) not in (2, 4) or _ERROR(",".join(fields[:2])):
            errors.append(line)
        else:
            found[domain if is_domain(domain := ".".join(fields[:2])) else ""] += 1
            states += map(complaint, ("State", "Status"), fields[2:])
    if not any(found) and (errors or not found):
        said = quoted(errors[0]) if errors else "nothing"
        raise UpstreamError(f"nvidia-smi printed {said} where a cluster UUID and a clique belong")
    error = next(filter(_ERROR, errors), "") or ", ".join(dict.fromkeys(filter(None, states)))
    if len(found) > 1:
        named = some(sorted(domain or "none" for domain in found))
        reason = f"its GPUs are in different NVLink domains ({named}); check nvidia-smi -q on the node"
        return Clique(reason=reason, error=error, mostly=max(sorted(filter(None, found)), key=found.__getitem__))
    return Clique(domain, error=error) if (domain := min(found)) else Clique(reason=NOT_REGISTERED, error=error)


def _clique_of(reply: Reply) -> Clique:
    if reply.answered:
        return parse_clique(reply.stdout)
    # With one GPU off the bus nvidia-smi fails, but may still have answered for the others.
    with suppress(UpstreamError):
        if reply.code and (clique := parse_clique(reply.stdout)).domain:
            return replace(clique, error=reply.error)
    raise UpstreamError(f"nvidia-smi gave no answer: {reply.error or 'it printed nothing'}")


def gpu_error_in(output: str) -> str:
    """For output that named no domain. Empty if it does not blame a GPU, as when the login failed."""
    return next((line.strip() for line in output.splitlines() if _ERROR(line) or _NO_GPU(line)), "")


async def domains_by_pdsh(inventory: Inventory) -> Findings:
    asked = [name for name in inventory.members if not inventory.with_gpus or name in inventory.with_gpus]
    cliques: dict[str, Clique] = {}
    failed: dict[str, str] = {}
    unhealthy: dict[str, str] = {}
    for name, reply in (await _ask(asked, inventory, " ".join(QUERY))).items():
        try:
            cliques[name] = _clique_of(reply)
            unhealthy[name] = cliques[name].error
        except UpstreamError as error:
            failed[name] = str(error)
            unhealthy[name] = said[0] if (said := _NO_DRIVER(reply.stdout)) else gpu_error_in(reply.stdout)
    if failed and not cliques:
        silence = UpstreamError(f"none of {counted(len(asked), 'node')} answered. {min(failed)}: {failed[min(failed)]}")
        if not (sick := {name: said for name, said in unhealthy.items() if said}):
            raise silence
        return Findings(domains=Domains({}, unhealthy=sick, failure=Failure.of(silence)))
    domains = {name: clique.domain for name, clique in cliques.items() if clique.domain}
    reports = await _ask([name for name in domains if not unhealthy[name]], inventory, SHORT_REPORT)
    unhealthy |= {name: complaints_in(reply.stdout) for name, reply in reports.items()}
    reasons = {name: clique.reason for name, clique in cliques.items() if not clique.domain}
    problems = [*_disagreements(cliques)]
    reasons |= dict.fromkeys(inventory.members.keys() - asked, "the scheduler lists no GPU on it")
    sick = {name: said for name, said in unhealthy.items() if said}
    found = Domains(domains, reasons=reasons | failed, problems=problems, answered=reasons, unhealthy=sick)
    return Findings(domains=found, silent=frozenset(failed))


def _disagreements(cliques: Mapping[str, Clique]) -> Iterator[Problem]:
    """One problem for each rack with trays whose own GPUs are in different domains."""
    for rack in grouped((name, clique.mostly) for name, clique in cliques.items() if not clique.error).values():
        first, *others = names = sorted(rack)
        message = f"{first}: {cliques[first].reason}"
        if others:
            message += f". The GPUs of {compress(others)[:200]} disagree too, so check the rack's switch trays"
        yield Problem("split-domain", message, tuple(names))


async def _ask(names: Collection[str], inventory: Inventory, command: str) -> dict[str, Reply]:
    return await run_on_hosts(NodeNames(names, inventory.aliases), command, timeout=QUERY_SECONDS)
