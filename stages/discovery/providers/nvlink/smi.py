"""A node's NVLink domain as `nvidia-smi` reports it: the cluster's UUID and the clique."""

import re
from collections.abc import Collection
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.pdsh import Reply, run_on_hosts
from pipeline.errors import UpstreamError
from pipeline.model.findings import Domains, Findings
from pipeline.model.problems import Problem
from pipeline.text import counted, quoted, some

QUERY = ("nvidia-smi", "--query-gpu=fabric.clusterUuid,fabric.cliqueId", "--format=csv,noheader")
QUERY_SECONDS = 20.0

NOT_REGISTERED = (
    "its GPUs are in no NVLink domain yet; if they should be, check the fabric's state with nvidia-smi -q on the node"
)
_DOMAIN = re.compile(r"(?![0-]+\.)[A-Za-z0-9][A-Za-z0-9-]{0,63}\.[0-9]{1,10}").fullmatch

# nvidia-smi puts an error in brackets where the value belongs. Only these two say that there is no value.
_ERROR = re.compile(r"\[(?!N/A\]|Not Supported\])[^]]*\]|ERR!|Unknown Error", re.IGNORECASE).search


class Clique(Struct, frozen=True):
    domain: str = ""
    # Why there is no domain.
    reason: str = ""
    # What it said of GPUs that could not answer, when the others name the domain.
    error: str = ""


def is_domain(text: str) -> bool:
    """False for all that stands in until a GPU has registered: `N/A`, `[N/A]`, `In Progress`, a UUID of zeros."""
    return bool(_DOMAIN(text))


def parse_clique(output: str) -> Clique:
    """Raises `UpstreamError` if the output is no answer to `QUERY`."""
    found, errors = set(), []
    for line in map(str.strip, output.splitlines()):
        if not line or line.startswith("WARNING"):
            continue
        if _ERROR(line) or line.count(",") != 1:
            errors.append(line)
        else:
            domain = ".".join(field.strip() for field in line.split(","))
            found.add(domain if is_domain(domain) else "")
    if not any(found) and (errors or not found):
        said = quoted(errors[0]) if errors else "nothing"
        raise UpstreamError(f"nvidia-smi printed {said} where a cluster UUID and a clique belong")
    if len(found) > 1:
        named = some(sorted(domain or "none" for domain in found))
        return Clique(reason=f"its GPUs are in different NVLink domains ({named}); check nvidia-smi -q on the node")
    error = next((line for line in errors if _ERROR(line)), "")
    return Clique(domain, error=error) if (domain := found.pop()) else Clique(reason=NOT_REGISTERED)


def _clique_of(reply: Reply) -> Clique:
    if reply.answered:
        return parse_clique(reply.stdout)
    # With one GPU off the bus nvidia-smi fails, but may still have answered for the others.
    with suppress(UpstreamError):
        if reply.code and (clique := parse_clique(reply.stdout)).domain:
            return replace(clique, error=reply.error)
    raise UpstreamError(f"nvidia-smi gave no answer: {reply.error or 'it printed nothing'}")


async def domains_by_pdsh(names: Collection[str]) -> Findings:
    domains: dict[str, str] = {}
    reasons: dict[str, str] = {}
    failed: dict[str, str] = {}
    sick: list[Problem] = []
    for name, reply in (await run_on_hosts(names, " ".join(QUERY), timeout=QUERY_SECONDS)).items():
        try:
            clique = _clique_of(reply)
        except UpstreamError as error:
            failed[name] = str(error)
        else:
            if clique.error:
                message = f"{name}: a GPU gave no answer, and nvidia-smi said {quoted(clique.error, 200)}. Check it"
                sick.append(Problem("gpu-error", message, (name,), severity="note"))
            if clique.domain:
                domains[name] = clique.domain
            else:
                reasons[name] = clique.reason
    if failed and len(failed) == len(names):
        raise UpstreamError(f"none of {counted(len(names), 'node')} answered. {min(failed)}: {failed[min(failed)]}")
    split = {name: reason for name, reason in reasons.items() if reason != NOT_REGISTERED}
    problems = [Problem("split-domain", f"{name}: {reason}", (name,)) for name, reason in sorted(split.items())]
    return Findings(
        domains=Domains(domains, reasons=reasons | failed, problems=problems + sick, answered=reasons),
        silent=frozenset(failed),
    )
