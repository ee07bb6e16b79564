"""Provider `http`: any JSON API that lists instances with their switches."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, urlsplit

import anyio
from msgspec.structs import replace

from pipeline.clients.http import Page, all_pages
from pipeline.errors import InputError, UpstreamError
from pipeline.formats.duration import format_duration
from pipeline.model.inventory import Identity
from pipeline.runtime.components import ProviderContext
from pipeline.secrets import protect
from pipeline.supervision import compute
from pipeline.text import counted, some
from stages.discovery.providers.clouds.base import CloudProvider, PageSizes
from stages.discovery.providers.clouds.http.auth import auth_of
from stages.discovery.providers.clouds.http.items import Item, items_in, text_at
from stages.discovery.providers.clouds.http.params import HttpParams
from stages.discovery.providers.records import Record, listed_once
from stages.discovery.providers.rest import TLS_PARAMS, api_of

_SERVICE = "the topology API"
_HOLDS_SECRET = re.compile(r"auth|key|token|secret|passw|cookie|signature", re.IGNORECASE).search


class HttpProvider(CloudProvider[HttpParams]):
    page_sizes = PageSizes(most=100_000)
    regional = False
    region_pattern = None
    advice = "check that the API knows it, and the parameter parsing"

    def __init__(self, params: HttpParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        weakened = [key for key in TLS_PARAMS if key.lower() in context.caller_params]
        if weakened and "request" not in context.caller_params:
            message = f"{weakened[0]} is not the config's, whose request may hold keys; send a request parameter too"
            raise InputError(message, status=403)
        api = api_of(context, params, _SERVICE, params.request.url)
        api = replace(api, timeout=params.timeout, max_bytes=params.max_response_bytes)
        self._api = api.using(auth_of(params.auth, api, context))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        return [item.record for item in await self._items()]

    async def records(self, members: Mapping[str, Identity]) -> dict[str, Record]:
        listed: dict[str, dict[str, Record]] = {}
        keyed = [((item.record.instance, item.region), item.record) for item in await self._items()]
        for (instance, region), found in listed_once(_SERVICE, keyed, self.bad).items():
            listed.setdefault(instance, {})[region] = found
        named = {region for regions in listed.values() for region in regions}
        records: dict[str, Record] = {}
        for name, identity in members.items():
            regions = listed.get(identity.instance, {})
            # The inventory need not use the API's regions, as long as an ID alone says which item is meant.
            region = min(regions) if len(regions) == 1 and identity.region not in named else identity.region
            if record := regions.get(region) or regions.get(""):
                records[name] = record
        if self.params.missing_nodes == "error" and (missing := sorted(members.keys() - records.keys())):
            message = f"{_SERVICE} does not list {counted(len(missing), 'node')} ({some(missing)})"
            raise UpstreamError(f"{message}; to go on without them, set missingNodes: warn", transient=False)
        return records

    async def _items(self) -> list[Item]:
        request = self.params.request
        for name, value in (*request.headers.items(), *request.query.items(), *parse_qsl(urlsplit(request.url).query)):
            if _HOLDS_SECRET(name):
                # Without a scheme such as `Bearer`, as a server would echo it.
                protect(value.rpartition(" ")[2])
        with anyio.move_on_after(self.params.timeout):
            items = await all_pages(_SERVICE, self._page, max_pages=self.params.pagination.max_pages)
            return [item for item in items if item]
        limit = format_duration(self.params.timeout)
        raise UpstreamError(f"{_SERVICE} did not send its list within {limit}; raise timeout", status=504)

    async def _page(self, token: str) -> Page[Item | None]:
        request, paging, parsing = self.params.request, self.params.pagination, self.params.parsing
        query = dict(request.query)
        if paging.size_param and paging.mode != "none":
            query[paging.size_param] = str(self.page_size)
        if paging.mode == "page":
            query[paging.page_param] = token = token or str(paging.initial_page)
        elif paging.mode == "offset":
            query[paging.offset_param] = token = token or str(paging.initial_offset)
        elif token:
            query[paging.cursor_param] = token
        reply = await self._api.send("GET", query=query, headers=request.headers)
        document = self._api.decode(reply, object)
        items = await compute(lambda: items_in(document, parsing, self.bad), size=len(reply.body) // 100)
        if paging.mode == "cursor":
            return Page(items, text_at(document, parsing.fields.next_cursor, "parsing.fields.nextCursor"))
        if paging.mode == "none" or not items or (paging.completion == "short" and len(items) < self.page_size):
            return Page(items)
        return Page(items, str(int(token) + (1 if paging.mode == "page" else len(items))))
