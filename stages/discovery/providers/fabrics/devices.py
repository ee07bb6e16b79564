"""Findings from a fabric manager's list of devices and the cables between them."""

from collections.abc import Iterable, Mapping

from pipeline.errors import UpstreamError
from pipeline.model.cabling import Cabling
from pipeline.model.findings import Domains
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Inventory
from pipeline.text import some


def cabling_between(
    service: str, hosts: Mapping[str, str], switches: Mapping[str, str], cables: Iterable[tuple[str, str]]
) -> Cabling:
    """`hosts` and `switches` give names by device ID. Cables run either way, and those to other devices are ignored."""
    below: dict[str, list[str]] = {}
    peers: dict[str, set[str]] = {}
    for one, other in cables:
        if one in switches and other in switches:
            peers.setdefault(one, set()).add(other)
        elif one in switches and other in hosts:
            below.setdefault(one, []).append(hosts[other])
        elif other in switches and one in hosts:
            below.setdefault(other, []).append(hosts[one])
    if not below:
        raise nothing_cabled(service)
    return Cabling(below, peers, descriptions={switch: name for switch, name in switches.items() if name})


def nothing_cabled(service: str) -> UpstreamError:
    return UpstreamError(
        f"{service} lists no host that is cabled to a switch; check the provider's parameters, "
        "and what the credentials may read",
        transient=False,
    )


def domains_of(service: str, claims: Iterable[tuple[str, str]], inventory: Inventory) -> Domains:
    """`claims` pairs a host, as the service spells it, with its domain."""
    claims = [(host, domain) for host, domain in claims if host and domain]
    matches = match_names((host for host, _ in claims), inventory.names)
    found: dict[str, set[str]] = {}
    for host, domain in claims:
        if host in matches.nodes:
            found.setdefault(matches.nodes[host], set()).add(domain)
    reasons = {
        name: f"{service} has it in several NVLink domains ({some(sorted(domains))}); remove the stale entries"
        for name, domains in found.items()
        if len(domains) > 1
    }
    certain = {name: min(domains) for name, domains in found.items() if name not in reasons}
    return Domains(certain, reasons=matches.ambiguous | reasons)
