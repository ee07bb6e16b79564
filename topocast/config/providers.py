"""The config's keys `provider`, `providers`, `overrides` and `pools`."""

from typing import Annotated, Any

from msgspec import Meta

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.model.facet import FACETS, FacetName
from pipeline.model.hostlist import expand
from pipeline.model.topology import MAX_TIERS, is_host_name
from pipeline.text import quoted

# It can end a Kubernetes annotation key, be a label value, and start a switch's name.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$")]
_Facets = Annotated[tuple[FacetName, ...], Meta(min_length=1)]
_Word = Annotated[str, Meta(min_length=1, max_length=253)]
HostList = str | tuple[str, ...]


def named_hosts(nodes: HostList | None) -> frozenset[str] | None:
    return None if nodes is None else frozenset(expand(nodes))


def _check_selection(nodes: HostList | None, selector: dict[str, str]) -> None:
    if nodes is not None and selector:
        raise InputError("nodes and nodeSelector are both set; keep one")
    if nodes is not None and not named_hosts(nodes):
        raise InputError("nodes: the host list is empty")
    if bad := sorted(name for name in named_hosts(nodes) or () if not is_host_name(name)):
        raise InputError(f"nodes: {quoted(bad[0])} is not a host name; write a host list such as gpu[01-16]")
    if selector:
        from pipeline.clients.kubernetes.names import check_labels

        check_labels(selector, "nodeSelector")


class ProviderChoice(Params, frozen=True):
    name: str
    params: dict[str, Any] = {}
    facets: _Facets = FACETS


# A misspelt `nodes` or `nodeSelector` would let it speak for every node, so an unknown key is an error.
class ProviderSettings(ProviderChoice, frozen=True, forbid_unknown_fields=True):
    # Defaults to the name.
    id: Name = ""
    credentials_path: str = ""
    nodes: HostList | None = None
    node_selector: dict[str, str] = {}

    def __post_init__(self) -> None:
        _check_selection(self.nodes, self.node_selector)


class OverrideSettings(Params, frozen=True, forbid_unknown_fields=True):
    nodes: HostList | None = None
    node_selector: dict[str, str] = {}
    path: Annotated[tuple[_Word, ...], Meta(min_length=1, max_length=MAX_TIERS // 2)] = ()
    leaf_of: _Word = ""
    domain: _Word = ""
    domain_of: _Word = ""
    exclude: bool = False
    why: str = ""

    def __post_init__(self) -> None:
        _check_selection(self.nodes, self.node_selector)
        if self.nodes is None and not self.node_selector:
            raise InputError("say which nodes it is for, with nodes or nodeSelector")
        places = self.path or self.leaf_of or self.domain or self.domain_of
        if self.exclude and places:
            raise InputError("an excluded node has no place; remove exclude, or the keys that place it")
        if not self.exclude and not places:
            raise InputError("it changes nothing; give it path, leafOf, domain, domainOf or exclude: true")
        if (self.path and self.leaf_of) or (self.domain and self.domain_of):
            raise InputError(
                f"{'path and leafOf' if self.path and self.leaf_of else 'domain and domainOf'} are both set; keep one"
            )
        if len(set(self.path)) < len(self.path):
            raise InputError("path: a switch is listed twice; list each once, closest first")


class PoolSettings(Params, frozen=True, forbid_unknown_fields=True):
    name: Name
    nodes: HostList | None = None
    node_selector: dict[str, str] = {}
    partition: _Word = ""
    domain_size: Annotated[int, Meta(ge=0, le=65535)] | None = None

    def __post_init__(self) -> None:
        _check_selection(self.nodes, self.node_selector)
        if (self.nodes is not None) + bool(self.node_selector) + bool(self.partition) != 1:
            raise InputError("say which nodes it has, with one of nodes, nodeSelector and partition")
