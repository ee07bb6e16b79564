"""The right that each route needs. A route that is not listed here is refused to everyone."""

from enum import IntEnum

from aiohttp import web


class Right(IntEnum):
    NONE = 0
    # Changes nothing and starts no work.
    READ = 1
    WRITE = 2


# By method and path, as the route is registered. HEAD goes by GET.
ROUTES = {
    ("*", "/healthz"): Right.NONE,
    ("GET", "/readyz"): Right.NONE,
    ("*", "/metrics"): Right.NONE,
    ("GET", "/"): Right.READ,
    ("GET", "/assets/{name}"): Right.READ,
    ("GET", "/v1/events"): Right.READ,
    ("GET", "/v1/history"): Right.READ,
    ("*", "/v1/lookup"): Right.READ,
    ("GET", "/v1/node"): Right.READ,
    ("GET", "/v1/openapi.json"): Right.READ,
    ("GET", "/v1/plan"): Right.READ,
    ("GET", "/v1/problems"): Right.READ,
    ("POST", "/v1/problems"): Right.READ,
    ("GET", "/v1/problems.csv"): Right.READ,
    ("GET", "/v1/sink"): Right.READ,
    ("GET", "/v1/snapshot"): Right.READ,
    ("GET", "/v1/status"): Right.READ,
    ("*", "/v1/topology"): Right.READ,
    # It asks the scheduler, but no more often for many readers than for one.
    ("GET", "/v1/workload"): Right.READ,
    ("POST", "/v1/accept"): Right.WRITE,
    ("POST", "/v1/freeze"): Right.WRITE,
    ("*", "/v1/generate"): Right.WRITE,
    ("POST", "/v1/rescan"): Right.WRITE,
    ("POST", "/v1/rollback"): Right.WRITE,
    ("POST", "/v1/thaw"): Right.WRITE,
}


def needed_for(route: web.AbstractRoute) -> Right | None:
    """`None` for a route that has no entry."""
    if route.resource is None:
        # The router's own 404 or 405.
        return Right.NONE
    return ROUTES.get(("GET" if route.method == "HEAD" else route.method, route.resource.canonical))
