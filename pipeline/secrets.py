"""Masks credentials in text that leaves the process. Servers echo them in errors, so care alone is not enough."""

import json
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

from pipeline.mappings import Lru

MAX_PASSING_SECRETS = 1024
# Masking shorter values would garble ordinary words.
MIN_LENGTH = 5
# Credential keys that say where, not who. Errors need them.
_PUBLIC_KEYS = frozenset({"region", "org", "projectid", "workspaceid", "scopes", "token_url", "issuer_url"})

_configured: dict[str, None] = {}
_passing: Lru[str, None] = Lru(MAX_PASSING_SECRETS)


def protect(secret: str, *, configured: bool = False) -> None:
    """Mask `secret` from now on. Passing ones, such as session tokens, make room for newer ones."""
    known = _configured if configured else _passing
    secret = secret.strip()
    for spelling in (secret, quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")):
        for form in (spelling, json.dumps(spelling)[1:-1]):
            if len(form) >= MIN_LENGTH:
                known[form] = None


def protect_credentials(credentials: Mapping[str, object], *, configured: bool = False) -> None:
    for secret in _secret_values(credentials):
        protect(secret, configured=configured)


def _secret_values(credentials: Mapping[str, object]) -> Iterator[str]:
    for key, value in credentials.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif isinstance(value, str | int) and key.lower() not in _PUBLIC_KEYS:
            yield str(value)


def redact(text: str) -> str:
    # Longest first, so that a secret which contains another is masked whole.
    for secret in sorted((known for known in [*_configured, *_passing] if known in text), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
