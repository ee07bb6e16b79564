"""A provider, an engine and a source that do as a test says. They use only what any plugin may."""

from collections import defaultdict

import anyio

from topocast.plugin import (
    Change,
    Domains,
    Engine,
    Fabric,
    Findings,
    Identity,
    Inventory,
    Params,
    Plan,
    Provider,
    Source,
    Target,
    TopocastError,
)


def outage(message="down"):
    return TopocastError(message, status=502)


def listing(names):
    return Inventory.of({name: Identity(name) for name in names})


def findings(paths, domains=None, **more):
    """What a provider with its own list would say. Each path is a leaf under one spine, unless it is a tuple."""
    fabric = Fabric({name: (path, "spine") if isinstance(path, str) else path for name, path in paths.items()})
    own = listing([*paths, *(domains or {})])
    return Findings(**{"fabric": fabric, "domains": domains and Domains(domains), "inventory": own} | more)


class Script:
    """A provider answers with `answer` as it was when the discovery began, `takes` seconds later.

    An exception is raised. The lists have an entry for each discovery.
    """

    def __init__(self):
        self.answer, self.takes, self.notify = findings({}), 0, None
        self.starts, self.asked, self.credentials = [], [], []


class Recording:
    """A target. `places` has each node's path and domain. A write takes `takes` seconds, then raises any `error`."""

    def __init__(self):
        self.places, self.takes, self.error, self.wake = None, 0, None, None
        # When each write began; when each one landed, with its leaves; and what the engine was last shown.
        self.attempts, self.writes, self.topology = [], [], None

    @property
    def leaves(self):
        return self.places and {name: path[0] if path else None for name, (path, _) in self.places.items()}

    @property
    def domains(self):
        return self.places and {name: domain for name, (_, domain) in self.places.items() if domain}


class Outside:
    """All that the components see. It outlives the server."""

    current = None

    def __init__(self):
        Outside.current = self
        self.providers, self.targets = defaultdict(Script), defaultdict(Recording)
        # The instance ID of each of Slurm's nodes that has one.
        self.instances = {}
        self.notify = None


class ScriptedParams(Params, frozen=True):
    script: str = "scripted"
    url: str = ""
    program: str = ""


class Scripted(Provider[ScriptedParams]):
    lists_nodes, endpoint_params, operator_params = True, ("url",), ("program",)

    def default_sources(self):
        return [("button", {"script": self.params.script})]

    async def identify_hosts(self, names):
        return {name: Identity(Outside.current.instances.get(name, name)) for name in names}

    async def discover(self, inventory):
        script = Outside.current.providers[self.params.script]
        answer = script.answer
        script.starts.append(anyio.current_time())
        script.asked.append(inventory and list(inventory.members))
        script.credentials.append(self.context.credentials)
        await anyio.sleep(script.takes)
        if isinstance(answer, Exception):
            raise answer
        return answer


class ButtonParams(Params, frozen=True):
    script: str = ""


class Button(Source[ButtonParams]):
    async def watch(self, notify):
        (Outside.current.providers[self.params.script] if self.params.script else Outside.current).notify = notify


class RecorderParams(Params, frozen=True):
    target: str = ""
    # With no target, a request is answered with this and each node's leaf.
    prefix: str = ""
    # As Node labels do, write what is known and leave the rest as it is.
    piecemeal: bool = False


class Overwrite(Change, frozen=True):
    places: dict


class Recorder(Engine[RecorderParams, Overwrite]):
    def targets(self):
        return [Target(self.params.target)] if self.params.target else []

    def needed_facets(self):
        return () if self.params.piecemeal else super().needed_facets()

    async def plan(self, topology):
        if not self.params.target:
            return Plan(output=self.params.prefix + "".join(node.path[0] for node in topology.nodes.values()))
        target = Outside.current.targets[self.params.target]
        target.topology = topology
        places = {name: (node.path, node.domain) for name, node in topology.nodes.items()}
        for name, (path, domain) in (target.places or {}).items() if self.params.piecemeal else ():
            if unknown := topology.unknown_facets(name):
                new_path, new_domain = places.get(name, ((), None))
                places[name] = (
                    path if "fabric" in unknown else new_path,
                    domain if "domains" in unknown else new_domain,
                )
        return Plan([] if places == target.places else [Overwrite(self.params.target, places)])

    async def apply(self, changes):
        target = Outside.current.targets[self.params.target]
        target.attempts.append(anyio.current_time())
        await anyio.sleep(target.takes)
        if target.error:
            raise target.error
        target.places = changes[0].places
        target.writes.append((anyio.current_time(), target.leaves))

    async def watch(self, wake):
        Outside.current.targets[self.params.target].wake = wake
