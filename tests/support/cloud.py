"""Loopback stand-ins for cloud APIs. The harness owns the instances and the faults; a fake adds a vendor's format."""

import asyncio
import itertools
import secrets
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from pipeline.clients import open_clients
from pipeline.errors import Failure
from pipeline.model.findings import Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.supervision import attempt
from tests.support.components import make_provider

INSTANCES = 250
WITHOUT_TOPOLOGY = 7


@dataclass
class Instance:
    id: str
    name: str
    region: str
    # Closest first. Empty for an instance that has no topology.
    path: tuple
    domain: str | None


class Refusal(Exception):
    def __init__(self, status):
        self.status = status


class EndlessReply(Exception):
    pass


class FakeCloud:
    """A subclass answers in `handle`, and calls `authorize` and `page`, through which the faults come."""

    provider = ""
    regions = ("us-east-1", "us-west-2")
    has_domains = True
    # Whether the provider gets short-lived tokens, from an endpoint of the fake that calls `issue_token`.
    renews_tokens = False
    # A long-lived credential, for `credentials` to hand out. Errors echo it.
    secret = "s3cret-0f-the-cloud"
    last_page_status = 500

    def __init__(self):
        self.url, self.fault = "", None
        self.instances = [self._instance(number) for number in range(INSTANCES)]
        self.tokens, self.expired = [], set()
        # The region, token and size of each request for a page, and how many requests were refused.
        self.pages, self.refusals = [], 0

    def _instance(self, number):
        region, leaf = self.regions[number * 2 // INSTANCES], number // 25
        path = () if number == WITHOUT_TOPOLOGY else (f"leaf-{leaf}", f"spine-{leaf // 5}-{leaf % 2}", f"core-{region}")
        domain = self.domain_of(path) if path and self.has_domains else None
        return Instance(self.instance_id(number), f"gpu{number:03}", region, path, domain)

    def instance_id(self, number):
        return f"i-{number:08x}"

    def domain_of(self, path):
        return f"nvl-{path[0]}.1"

    def params(self):
        return {}

    def credentials(self):
        return None

    def environment(self, folder):
        """The variables that the provider needs. It may write files in `folder`."""
        return {}

    async def handle(self, request):
        raise NotImplementedError

    def refuse(self, status, message):
        """The vendor's form of an error."""
        headers = {"Retry-After": "0"} if status == 429 else {}
        return web.json_response({"error": {"message": message}}, status=status, headers=headers)

    def issue_token(self):
        self.tokens.append(f"token-{secrets.token_hex(8)}")
        return self.tokens[-1]

    def authorize(self, presented):
        """Refuse all but `secret` or a live token. `Bearer ` may come first."""
        presented = (presented or "").removeprefix("Bearer ")
        if self.fault == "expired token" and self.pages and not self.expired:
            self.expired.add(presented)
        if presented not in (self.tokens if self.renews_tokens else [self.secret]) or presented in self.expired:
            raise Refusal(401)
        if self.fault == "forbidden":
            raise Refusal(403)

    def page(self, region, token, size, among=None):
        """Instances and the next page's token, which is an offset as text, and empty at the end.

        With `region=None` it lists all regions. `among` lists other items than the region's instances.
        """
        self.pages.append((region, token, size))
        if self.fault == "throttling" and len(self.pages) in (1, 3):
            raise Refusal(429)
        if self.fault == "endless reply":
            raise EndlessReply
        if self.fault == "empty body":
            raise web.HTTPOk(text="", content_type="application/json")
        if self.fault == "no instances":
            return [], ""
        items = [item for item in self.instances if region in (None, item.region)] if among is None else among
        start, size = int(token or 0), int(size)
        if self.fault == "repeated token":
            return items[:size], str(size)
        if self.fault == "last page fails" and start + size >= len(items) and region in (None, self.regions[-1]):
            raise Refusal(self.last_page_status)
        return items[start : start + size], str(start + size) if start + size < len(items) else ""

    @property
    def secrets(self):
        return [self.secret, *self.tokens]

    def complaint(self):
        """Servers do echo what they were sent."""
        self.refusals += 1
        return f"refused for {self.tokens[-1] if self.tokens else self.secret}"

    async def _dispatch(self, request):
        try:
            return await self.handle(request)
        except Refusal as refusal:
            return self.refuse(refusal.status, self.complaint())
        except EndlessReply:
            reply = web.StreamResponse()
            await reply.prepare(request)
            for chunk in itertools.repeat(b" " * (1 << 20)):
                await reply.write(chunk)
                await asyncio.sleep(0)

    @asynccontextmanager
    async def running(self):
        async with serving(self._dispatch) as self.url:
            yield self

    def inventory(self):
        return Inventory.of({item.name: Identity(item.id, item.region) for item in self.instances})

    def nodes(self):
        """The inventory, as a request or config gives it."""
        return [{"region": region, "instances": names} for region, names in self.inventory().by_region().items()]

    async def discover(self, inventory=None, params=None, page_size=40, timeout=120) -> Findings | Failure:
        async with open_clients() as clients:
            settings = {"clients": clients, "pageSize": page_size}
            provider = make_provider(self.provider, self.params() | (params or {}), self.credentials(), **settings)
            wanted = inventory or self.inventory()
            return await attempt(lambda: provider.discover(wanted), what="discovery", timeout=timeout)


@asynccontextmanager
async def serving(handler):
    """The URL of a loopback server that gives every request to `handler`."""
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def started(fake, monkeypatch, folder):
    """The fake, running, with its variables set and the HTTP client's pauses cut short."""
    monkeypatch.setattr("pipeline.clients.retries.FIRST_PAUSE", 0.001)
    async with fake.running():
        for name, value in fake.environment(folder).items():
            monkeypatch.setenv(name, value)
        yield fake
