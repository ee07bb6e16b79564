"""The fabric's problems and cables."""

from aiohttp import web

routes = web.RouteTableDef()
