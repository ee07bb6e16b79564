"""Checks and builds URLs."""

from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from pipeline.errors import InputError
from pipeline.text import quoted


def check_url(url: str, key: str, *, https: bool = False) -> None:
    """Refuse what is no URL, naming the parameter `key`. With `https`, plain HTTP may only go to this machine."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url or parts.fragment:
        raise InputError(f"{key} is not a URL such as https://host/path")
    if "@" in parts.netloc:
        raise InputError(f"{key} holds a user name; move it to the credentials")
    if https and parts.scheme != "https" and not is_loopback(url):
        raise InputError(f"{key} must start with https://, since plain HTTP is safe only to this machine")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def segment(text: str) -> str:
    """`text` as exactly one segment of a path."""
    if text in ("", ".", ".."):
        raise InputError(f"{quoted(text)} cannot be part of a URL")
    return quote(text, safe="", errors="replace")


def joined(base: str, path: str) -> str:
    if not path:
        return base
    root, mark, query = base.partition("?")
    return f"{root.rstrip('/')}/{path.lstrip('/')}{mark}{query}"


def shown(url: str) -> str:
    """For messages: without the query, which can hold keys."""
    return url.partition("?")[0][:200]
