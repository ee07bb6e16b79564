"""Matches the names that a fabric or an API has for hosts to the cluster's node names."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from pipeline.text import some


class Matches(Struct, frozen=True):
    # The node that each spelling stands for. Spellings of other hosts are absent.
    nodes: dict[str, str]
    # For each node that only an ambiguous name could stand for, the reason to give for it.
    ambiguous: dict[str, str]


def match_names(spellings: Iterable[str], node_names: Collection[str]) -> Matches:
    """Exact names match first, then those that differ in case, then a short name and the one full name that has it."""
    known = set(node_names)
    distinct = set(spellings)
    nodes = {spelling: spelling for spelling in distinct & known}
    if len(nodes) == len(distinct):
        return Matches(nodes, {})
    seen, wanted = _by_short_name(distinct), _by_short_name(known)
    doubts: dict[str, str] = {}
    for short in seen.keys() & wanted.keys():
        hosts, candidates = seen[short], wanted[short]
        for host, written in hosts.items():
            fitting, rivals = candidates.get(host), []
            if not fitting and host == short:
                fitting = [name for names in candidates.values() for name in names]
            elif not fitting:
                fitting = candidates.get(short, [])
                rivals = [other for other in hosts if other not in candidates and other != short] if fitting else []
            if len(rivals) > 1:
                reason = f"several hosts have this short name ({some(rivals)}); use the node's full name, or rename one"
                doubts.update(dict.fromkeys(fitting, reason))
            elif len(fitting) > 1:
                reason = f"the name {some(written)} fits several nodes ({some(fitting)}); give each host its full name"
                doubts.update(dict.fromkeys(fitting, reason))
            elif fitting:
                nodes.update(dict.fromkeys(written, fitting[0]))
    matched = set(nodes.values())
    return Matches(nodes, {name: reason for name, reason in doubts.items() if name not in matched})


def distinct_hosts(spellings: Iterable[str]) -> list[str]:
    """One name for each host, where there is no list of nodes: its shortest spelling, in lower case if that occurs."""
    distinct = set(spellings)
    joined = "".join(distinct)
    if "." not in joined and joined == joined.lower():
        return sorted(distinct)
    names: list[str] = []
    for short, hosts in _by_short_name(distinct).items():
        same_host = short in hosts and len(hosts) == 2
        names += [min(written, key=_plainness) for written in ([hosts[short]] if same_host else hosts.values())]
    return sorted(names)


def _plainness(name: str) -> tuple[int, str]:
    return len(name), name.swapcase()


def _by_short_name(names: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Short name, then whole name, both in lower case, then the spellings."""
    index: dict[str, dict[str, list[str]]] = {}
    for name in sorted(names):
        whole = name.lower().removesuffix(".")
        label = whole.partition(".")[0]
        # The first number of an IP address names nothing.
        index.setdefault(whole if label.isdigit() else label, {}).setdefault(whole, []).append(name)
    return index
