"""The HTTP client of every REST provider. It owns timeouts, size limits, retries, paging and tokens."""

from pipeline.clients.http.api import Api, HttpError
from pipeline.clients.http.auth import Auth, Login, StaticAuth, Token, basic, bearer
from pipeline.clients.http.echo import said
from pipeline.clients.http.entries import BadRecords, Entry
from pipeline.clients.http.paging import Page, all_pages
from pipeline.clients.http.transport import Reply, Tls
from pipeline.clients.http.urls import check_url, segment

__all__ = [
    "Api",
    "Auth",
    "BadRecords",
    "Entry",
    "HttpError",
    "Login",
    "Page",
    "Reply",
    "StaticAuth",
    "Tls",
    "Token",
    "all_pages",
    "basic",
    "bearer",
    "check_url",
    "said",
    "segment",
]
