"""Which instance each Slurm node is: asked once over pdsh, and again when there is reason to doubt it."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence, Set
from contextlib import asynccontextmanager

import anyio

from pipeline.clients import Clients
from pipeline.clients.pdsh import Reply, run_on_hosts
from pipeline.errors import TopocastError
from pipeline.model.host_names import Aliases, NodeNames, aliases_of
from pipeline.model.inventory import Identity
from stages.discovery.providers.clouds.metadata import TIMEOUT_SECONDS, MetadataService

# A replacement that the provider's answers do not give away is noticed within this time.
MAX_AGE_SECONDS = 3600.0

Reader = Callable[[Sequence[str]], Identity | str]


async def sweep(names: Collection[str], service: MetadataService) -> dict[str, Reply]:
    return await run_on_hosts(names, service.script(), timeout=TIMEOUT_SECONDS * (len(service.paths) + 2))


def documents_or_reason(reply: Reply, service: MetadataService) -> Sequence[str] | str:
    return (not reply.error and service.documents_in(reply.stdout)) or (
        f"its metadata service could not be read over pdsh: {reply.error or 'no complete answer'}; "
        "check that the node is up, that ssh reaches it and that it has curl"
    )


class KnownHosts:
    def __init__(self) -> None:
        self._identities: dict[str, Identity] = {}
        # When each node last answered. A node that is missing here is asked at the next chance.
        self._answered: dict[str, float] = {}
        self._aliases: Aliases = {}
        self._placed: Set[str] = frozenset()
        self._lost: Set[str] = frozenset()
        self._asked: Set[str] = frozenset()
        self._lock = anyio.Lock()

    async def identify(self, names: Sequence[str], service: MetadataService, read: Reader) -> dict[str, Identity | str]:
        """A node that does not answer keeps its last identity. Nodes that have left Slurm are forgotten."""
        async with self._lock:
            self._identities = {name: self._identities[name] for name in names if name in self._identities}
            oldest = anyio.current_time() - MAX_AGE_SECONDS
            self._answered = {name: at for name in names if (at := self._answered.get(name, oldest)) > oldest}
            # A node with a new address is probably a new instance.
            before, self._aliases = self._aliases, aliases_of(names)
            self._asked = {
                name for name in names if name not in self._answered or before.get(name) != self._aliases.get(name)
            }
            answers = await self._ask(self._asked, service, read)
            if answers and not self._identities:
                raise TopocastError(f"no node could be identified. {min(answers)}: {answers[min(answers)]}")
            return {name: self._identities.get(name) or answers[name] for name in names}

    def note_placed(self, placed: Set[str]) -> None:
        self._placed, self._lost = placed, self._placed - placed

    async def ask_about_lost(self, service: MetadataService, read: Reader) -> dict[str, Identity]:
        """The present identities of the nodes that have just lost their place, as far as they answer."""
        async with self._lock:
            doubted = (self._lost & self._identities.keys()) - self._asked
            answers = await self._ask(doubted, service, read)
        return {name: answer for name, answer in answers.items() if isinstance(answer, Identity)}

    async def _ask(self, names: Set[str], service: MetadataService, read: Reader) -> dict[str, Identity | str]:
        answers: dict[str, Identity | str] = {}
        for name in names:
            self._answered.pop(name, None)
        for name, reply in (await sweep(NodeNames(sorted(names), self._aliases), service)).items():
            documents = documents_or_reason(reply, service)
            answer = answers[name] = documents if isinstance(documents, str) else read(documents)
            if isinstance(answer, Identity):
                self._identities[name], self._answered[name] = answer, anyio.current_time()
        return answers


@asynccontextmanager
async def known_hosts(clients: Clients, provider: str, url: str) -> AsyncIterator[KnownHosts]:
    yield KnownHosts()
