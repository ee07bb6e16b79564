"""Reads a paged list whole or not at all."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from pipeline.errors import UpstreamError

T = TypeVar("T")

MAX_PAGES = 10_000
MAX_ITEMS = 2_000_000


class Page(Struct, Generic[T], frozen=True):
    items: Sequence[T]
    # The token, offset or number of the next page. Empty on the last.
    next: str | None = None


async def all_pages(
    service: str, fetch: Callable[[str], Awaitable[Page[T]]], *, max_pages: int = MAX_PAGES, status: int = 502
) -> list[T]:
    """Call `fetch` with "", then with each page's `next`. A list that would never end fails with `status`."""

    def endless(how: str) -> UpstreamError:
        return UpstreamError(f"{service} {how}, so its list is incomplete", status=status, transient=False)

    items: list[T] = []
    token, previous = "", None
    seen: set[int] = set()
    for _ in range(max_pages):
        page = await fetch(token)
        items += page.items
        if not page.next:
            return items
        if hash(page.next) in seen:
            raise endless("repeated a page token")
        # A server that ignores offsets gives no token that could repeat.
        if any(item is not None for item in page.items) and page.items == previous:
            raise endless("repeated a page")
        if len(items) > MAX_ITEMS:
            raise endless(f"sent more than {MAX_ITEMS:,} records")
        token, previous = page.next, page.items
        seen.add(hash(token))
    raise endless(f"sent more than {max_pages:,} pages")
