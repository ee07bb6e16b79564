"""Findings from a fabric manager's list of devices and the cables between them."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from pipeline.clients.http import BadRecords
from pipeline.errors import UpstreamError
from pipeline.model.cabling import Cabling, HostCable, Trunk
from pipeline.model.findings import Domains
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Inventory
from pipeline.text import some


class Link(Struct, frozen=True, gc=False):
    """A cable between two devices, given by their IDs in either order."""

    one: str
    other: str
    one_port: str | None = None
    other_port: str | None = None


def cabling_between(
    service: str, hosts: Mapping[str, str], switches: Mapping[str, str], links: Iterable[Link]
) -> Cabling:
    """`hosts` and `switches` give names by device ID. Links to other devices are ignored."""
    below: dict[str, list[str]] = {}
    peers: dict[str, set[str]] = {}
    cables: list[HostCable | Trunk] = []
    for link in links:
        switch, far, port, far_port = link.one, link.other, link.one_port, link.other_port
        if switch not in switches:
            switch, far, port, far_port = far, switch, far_port, port
        if switch in switches and far in switches:
            peers.setdefault(switch, set()).add(far)
            cables.append(Trunk(switch, port, far, far_port))
        elif switch in switches and far in hosts:
            below.setdefault(switch, []).append(hosts[far])
            cables.append(HostCable(switch, port, hosts[far], far_port))
    if not below:
        raise nothing_cabled(service)
    descriptions = {switch: name for switch, name in switches.items() if name}
    return Cabling(below, peers, descriptions=descriptions, cables=cables)


def nothing_cabled(service: str) -> UpstreamError:
    return UpstreamError(
        f"{service} lists no host that is cabled to a switch; check the provider's parameters, "
        "and what the credentials may read",
        transient=False,
    )


def domains_of(service: str, claims: Collection[tuple[str, str]], inventory: Inventory, bad: BadRecords) -> Domains:
    """`claims` pairs a host, as the service spells it, with its domain, or with "" if it is said to have none."""
    matches = match_names((host for host, _ in claims), inventory.names)
    found: dict[str, set[str]] = {}
    for host, domain in claims:
        if host in matches.nodes:
            found.setdefault(matches.nodes[host], set()).update(filter(None, [domain]))
    unlisted = f"{service} does not list it among its NVLink hosts"
    unlisted += f". It may be this one: {bad.messages[0]}" if bad.messages else "; check the name that it has there"
    reasons = dict.fromkeys(inventory.members.keys() - found.keys(), unlisted) | matches.ambiguous
    for text, name in match_names(bad.mentions, inventory.names).nodes.items():
        if name in reasons:
            reasons[name] = bad.mentions[text]
    for name, domains in found.items():
        if len(domains) > 1:
            several = some(sorted(domains))
            reasons[name] = f"{service} has it in several NVLink domains ({several}); correct its entries there"
        elif not domains:
            reasons[name] = f"{service} has it in no NVLink domain"
    certain = {name: min(domains) for name, domains in found.items() if len(domains) == 1}
    answered = {name for name, domains in found.items() if not domains}
    return Domains(certain, reasons=reasons, problems=bad.problems(), answered=answered)
