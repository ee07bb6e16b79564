"""Which hosts a request may have topocast log in to."""

import re
import shutil
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError, TopocastError
from pipeline.model.hostlist import expand
from pipeline.model.inventory import Inventory
from pipeline.model.overrides import excluded_nodes
from pipeline.model.roster import Roster
from pipeline.model.topology import is_host_name
from pipeline.runtime.components import Provider
from pipeline.supervision import compute
from pipeline.text import some
from stages.discovery.cluster import Cluster
from stages.discovery.inventory import NodeList
from stages.discovery.inventory.slurm import SlurmNodes
from topocast.config.loading import blamed_on
from topocast.config.settings import Settings

# The providers that log in to the nodes that they are given, and with which parameters they do.
LOGS_IN: dict[str, Callable[[Any], bool]] = {
    "infiniband-bm": lambda params: not (params.local or params.scan_from) or params.accelerator.source != "none",
    "lldp-bm": lambda _: True,
    "oci-imds": lambda _: True,
}
# Slurm's users write gpu[01-16], which as a glob would match three other hosts.
_IS_HOST_LIST = re.compile(r"(?:[\w.,-]|\[[0-9,-]+\])+").fullmatch


def _logs_in(provider: Provider[Any]) -> bool:
    name = provider.context.name
    return name in LOGS_IN and LOGS_IN[name](provider.params)


class LoginRules:
    """`own` has the config's overrides, and its list of nodes if it has one."""

    def __init__(self, settings: Settings, own: Cluster) -> None:
        self._settings, self._own = settings, own
        patterns = [pattern.strip().lower() for pattern in settings.http.reachable_hosts]
        self._globs = [pattern for pattern in patterns if not _IS_HOST_LIST(pattern)]
        with blamed_on("http.reachableHosts"):
            self._reachable = frozenset(expand([*filter(_IS_HOST_LIST, patterns)]))

    def applied_to(self, cluster: Cluster, *, is_configured: bool) -> Cluster:
        """`is_configured` says that the config names the cluster's providers."""
        if not (nodes := cluster.node_list):
            return cluster
        logging_in = [entry for entry in cluster.providers if _logs_in(entry.provider)]
        if isinstance(nodes, SlurmNodes):
            # A cloud's provider logs in to Slurm's nodes to learn which instances they are.
            asks = any(type(one.provider).identify_hosts is not Provider.identify_hosts for one in cluster.providers)
            checks, excludes = False, asks or bool(logging_in)
        else:
            # One with `nodes` or `nodeSelector` reaches only those, and other hosts may be meant for another provider.
            is_open = any(entry.nodes is None and not entry.selector for entry in logging_in)
            checks, excludes = is_open or len(logging_in) == len(cluster.providers), bool(logging_in)
        if not excludes:
            return cluster
        return replace(cluster, node_list=_CheckedNodes(nodes, self, checks=checks, is_configured=is_configured))

    async def excluded(self, names: Collection[str]) -> frozenset[str]:
        """A name in another case, or with a domain, is the same host."""
        overrides = (await replace(self._own, providers=[], node_list=None).list()).overrides
        excluded = {name.lower() for name in excluded_nodes(overrides)}
        return frozenset(name for name in names if not excluded.isdisjoint((name.lower(), name.lower().split(".")[0])))

    async def check(self, names: Collection[str], *, is_configured: bool) -> None:
        listed = await self._listed_by_config()
        # A list that happens to be empty is still a list.
        has_list = bool(listed or self._globs or self._settings.inventory) or self._own.uses_kubernetes
        strangers = await compute(lambda: self._strangers(names, listed), size=len(names))
        if not strangers:
            return
        reason = "they are not among Slurm's or the config's nodes"
        if shutil.which("scontrol"):
            try:
                roster = await SlurmNodes().roster()
            except TopocastError as error:
                # An outage must not let everyone in. It may pass, which a site that uses this provider waits for.
                reason = f"Slurm's nodes cannot be listed ({error})"
                raise _refused(strangers, reason, transient=is_configured and error.transient) from error
            usable = roster.machines.keys() - await self.excluded(roster.machines)
            known = {host.lower() for name in usable for host in (name, *roster.aliases.get(name, ()))}
            strangers, has_list = [name for name in strangers if name.lower() not in known], True
        if strangers and (has_list or not is_configured):
            raise _refused(strangers, reason, transient=False)

    def _strangers(self, names: Collection[str], listed: Collection[str]) -> list[str]:
        known = {name.lower() for name in listed}
        # What is not a host name reaches no command, and is left unplaced.
        unknown = (name for name in names if name.lower() not in known and is_host_name(name))
        return [name for name in unknown if not any(fnmatchcase(name.lower(), glob) for glob in self._globs)]

    async def _listed_by_config(self) -> set[str]:
        listed = {name for group in self._settings.nodes for name in group.instances.values()}
        if (nodes := self._own.node_list) and nodes.uses_kubernetes:
            listed.update((await nodes.roster()).machines)
        for scope in (await replace(self._own, node_list=None, overrides=()).list()).scopes:
            listed.update(scope.nodes or ())
        return listed | self._reachable


def _refused(hosts: list[str], reason: str, *, transient: bool) -> InputError:
    message = f"a request may not have topocast log in to {some(sorted(hosts))}: {reason}"
    return InputError(f"{message}; add them to http.reachableHosts", status=403, transient=transient)


class _CheckedNodes(NodeList):
    """The lists change, so they are looked at for each discovery, before any provider is asked."""

    def __init__(self, nodes: NodeList, rules: LoginRules, *, checks: bool, is_configured: bool) -> None:
        self._nodes, self._rules, self._checks, self._is_configured = nodes, rules, checks, is_configured
        self.uses_kubernetes = nodes.uses_kubernetes  # type: ignore[misc]

    async def roster(self) -> Roster:
        roster = await self._nodes.roster()
        if self._checks:
            names = roster.machines.keys() - await self._rules.excluded(roster.machines)
            await self._rules.check(names, is_configured=self._is_configured)
        return roster

    async def inventory(self, provider: Provider[Any], roster: Roster, names: frozenset[str] | None) -> Inventory:
        if excluded := await self._rules.excluded(roster.machines):
            names = (frozenset(roster.machines) if names is None else names) - excluded
        return await self._nodes.inventory(provider, roster, names)
