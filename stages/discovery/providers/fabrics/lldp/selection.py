"""Which of a node's interfaces count, and the cabling that their neighbours make."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from pipeline.errors import InputError, UpstreamError
from pipeline.formats.params import Params
from pipeline.model.cabling import Cabling, HostCable
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.text import counted, quoted, some
from stages.discovery.providers.fabrics.lldp.neighbours import Neighbour
from stages.discovery.providers.fabrics.lldp.switches import only_switches, switch_ids, why_unsettled

NO_NEIGHBOUR = "it hears no LLDP neighbour; check that its links are up and that the switch ports send LLDP"

_GROUP = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


class LldpParams(Params, frozen=True, kw_only=True):
    interfaces: Annotated[tuple[Annotated[str, Meta(min_length=1)], ...], Meta(max_length=256)] = ()
    interface_regex: Annotated[str, Meta(max_length=1000)] = ""
    # No node hears what joins the leaves, so only the operator can say that something does.
    root: Annotated[str, Meta(pattern=r"^(?:[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?\Z")] = ""

    def __post_init__(self) -> None:
        if self.interfaces and self.interface_regex:
            raise InputError("interfaces and interfaceRegex are both set; keep one")


class Selection:
    def __init__(self, params: LldpParams) -> None:
        self._names, self._root = {name.strip() for name in params.interfaces}, params.root
        self._pattern = _compiled(params.interface_regex) if params.interface_regex else None

    def of(self, neighbours: Sequence[Neighbour]) -> list[Neighbour]:
        # One with no interface was selected by the broker that reported it.
        return [each for each in neighbours if not each.interface or self._selects(each.interface)]

    def _selects(self, interface: str) -> bool:
        return bool(self._pattern.search(interface)) if self._pattern else not self._names or interface in self._names

    def check_template(self, template: str, where: str) -> None:
        if not self._pattern:
            raise InputError(f"{where}: needs interfaceRegex, whose groups it refers to")
        known = {*map(str, range(self._pattern.groups + 1)), *self._pattern.groupindex}
        for found in _GROUP.finditer(template):
            if (found[1] or found[2]) not in known:
                raise InputError(f"{where}: interfaceRegex has no group {quoted(found[0])}; write ${{1}} for its first")

    def expand(self, template: str, interface: str) -> str:
        """`template`, with `$1` or `${name}` replaced by that part of the selected interface's name."""
        assert self._pattern
        match = self._pattern.search(interface)

        def part(found: re.Match[str]) -> str:
            group = found[1] or found[2]
            return match.group(int(group) if group.isdecimal() else group) or ""

        return _GROUP.sub(part, template)

    def findings(
        self, answers: Mapping[str, Sequence[Neighbour] | str], inventory: Inventory, partial: str = ""
    ) -> Findings:
        """From each node's neighbours, or why they are not known."""
        reasons = {node: answer for node, answer in answers.items() if isinstance(answer, str)}
        heard = {node: answer for node, answer in answers.items() if not isinstance(answer, str)}
        selected = {node: self.of(own) for node, own in heard.items()}
        switches = only_switches(selected, inventory.names)
        silent = set(reasons)
        for node, own in heard.items():
            if own and not selected[node]:
                reasons[node] = none_selected(own)
            elif not switches[node]:
                # An lldpd that has just started has not heard its switch yet, so that proves no absence.
                silent.add(node)
                reasons[node] = no_switch(selected[node]) if own else NO_NEIGHBOUR
            elif reason := why_unsettled(switches[node]):
                silent.add(node)
                reasons[node], switches[node] = reason, []
        if reasons and not any(switches.values()):
            first = min(reasons)
            raise UpstreamError(f"none of {counted(len(reasons), 'node')} has a switch. {first}: {reasons[first]}")
        cabling = replace(self._cabling(switches, inventory), reasons=reasons, partial=partial)
        return Findings(cabling, silent=frozenset(silent))

    def _cabling(self, switches: Mapping[str, Sequence[Neighbour]], inventory: Inventory) -> Cabling:
        ids = switch_ids(each for own in switches.values() for each in own)
        hosts: dict[str, list[str]] = {}
        descriptions: dict[str, str] = {}
        cables: list[HostCable] = []
        for node, own in switches.items():
            host = inventory.aliases.get(node, (node,))[0]
            # A switch that speaks both LLDP and CDP is heard twice over one cable.
            for (interface, switch), each in {(each.interface, ids[each.chassis]): each for each in own}.items():
                hosts.setdefault(switch, []).append(host)
                descriptions[switch] = each.name or each.chassis
                cables.append(HostCable(switch, each.port or None, host, interface or None, each.rate))
        peers = {self._root: [*hosts]} if self._root and hosts else {}
        return Cabling(hosts, peers, descriptions=descriptions, cables=cables)


def no_switch(neighbours: Sequence[Neighbour]) -> str:
    heard = some(sorted({neighbour.name or neighbour.chassis for neighbour in neighbours}))
    return f"it hears only hosts and other stations ({heard}); check that the switch ports send LLDP"


def none_selected(neighbours: Sequence[Neighbour]) -> str:
    heard = some(sorted({neighbour.interface for neighbour in neighbours}))
    return f"it has LLDP neighbours only on {heard}; check interfaces or interfaceRegex"


def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        raise InputError(f"interfaceRegex: {quoted(pattern)} is not a valid RE2 expression") from error
