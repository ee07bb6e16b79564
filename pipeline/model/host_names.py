"""Matches the names that a fabric or an API has for hosts to the cluster's node names."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from pipeline.text import some

# For each node that is not simply known by its own name: its host name and then its address, as far as they differ.
_NO_DIGITS = str.maketrans("", "", "0123456789")

Aliases = Mapping[str, tuple[str, ...]]


class NodeNames(tuple[str, ...]):
    """Node names that carry their aliases to `match_names` and pdsh, through code that needs only the names."""

    aliases: Aliases
    _known: frozenset[str]

    def __new__(cls, names: Iterable[str], aliases: Aliases) -> "NodeNames":
        self = super().__new__(cls, dict.fromkeys(names))
        self.aliases, self._known = aliases, frozenset(self)
        return self

    def __contains__(self, name: object) -> bool:
        return name in self._known


def aliases_of(names: Iterable[str]) -> Aliases:
    return names.aliases if isinstance(names, NodeNames) else {}


class Matches(Struct, frozen=True):
    # The node that each spelling stands for. Spellings of other hosts are absent.
    nodes: dict[str, str]
    # For each node that only an ambiguous name could stand for, the reason to give for it.
    ambiguous: dict[str, str]


def family_of(host: str) -> str:
    """Sites name the machines of one kind alike, apart from the numbers."""
    return host.partition(".")[0].translate(_NO_DIGITS).lower()


def lettered(families: Collection[str]) -> dict[str, str]:
    """For each family that seems to be a rack with a letter for its number, one name for all those racks.

    It takes three letters in a row, as `gb-a`, `gb-b` and `gb-c` have. `gpu-a` and `gpu-h` may be kinds of GPU.
    """
    racks = {}
    for family in sorted(families):
        for at, letter in enumerate(family):
            run = [f"{family[:at]}{chr(ord(letter) + step)}{family[at + 1 :]}" for step in range(3)]
            if all(one in families for one in run):
                racks.update(dict.fromkeys(run, f"{family[:at]}?{family[at + 1 :]}"))
    return racks


def match_names(spellings: Iterable[str], node_names: Collection[str]) -> Matches:
    """A node is looked for by its host name, failing that by its address, and last by its own name."""
    if not (aliases := aliases_of(node_names)):
        return _match(spellings, node_names)
    nodes: dict[str, str] = {}
    doubts: dict[str, str] = {}
    unclaimed = set(spellings)
    # A node's own name may be the host name of another, even of one that is not asked about here.
    taken = {alias for names in aliases.values() for alias in names}
    untried = {name: aliases.get(name, ()) + (() if name in taken else (name,)) for name in node_names}
    untried = {name: names for name, names in untried.items() if names}
    while untried and unclaimed:
        node_of = {names[0]: name for name, names in untried.items()}
        found = _match(unclaimed, node_of)
        nodes |= {spelling: node_of[alias] for spelling, alias in found.nodes.items()}
        doubts |= {node_of[alias]: reason for alias, reason in found.ambiguous.items()}
        unclaimed -= found.nodes.keys()
        settled = {*nodes.values(), *doubts}
        untried = {name: names[1:] for name, names in untried.items() if names[1:] and name not in settled}
    return Matches(nodes, doubts)


def _match(spellings: Iterable[str], node_names: Collection[str]) -> Matches:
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
