"""History, freeze, thaw and rollback."""

from aiohttp import web

routes = web.RouteTableDef()
