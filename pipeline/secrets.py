"""Masks credentials in text that leaves the process. Servers echo them in errors, so care alone is not enough."""

import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

from pipeline.mappings import Lru

MAX_PASSING_SECRETS = 1024
# Masking shorter values would garble ordinary words.
MIN_LENGTH = 5
# Credential keys that say where or who, and prove nothing. Errors need them. Any other key is taken for a secret.
_IS_PUBLIC = re.compile(
    r"(user|login|account|client|serviceaccount|tenant|tenancy|org|organization|project|workspace)(id|name)?"
    r"|email|publickeyid|fingerprint|region|zone|domain|realm|audience|scopes?|granttype|tokenurl|issuerurl"
).fullmatch
# For the name of a header or query parameter.
names_a_secret = re.compile(r"auth|key|token|secret|passw|cookie|sig|session|cred", re.IGNORECASE).search

_configured: dict[str, None] = {}
_passing: Lru[str, None] = Lru(MAX_PASSING_SECRETS)
# Kept apart, so that a flood of requests cannot push the process's own session tokens out.
_of_callers: Lru[str, None] = Lru(MAX_PASSING_SECRETS)


def protect(secret: str, *, configured: bool = False) -> None:
    """Mask `secret` from now on. Passing ones, such as session tokens, make room for newer ones."""
    _remember(secret, _configured if configured else _passing)


def _remember(secret: str, known: dict[str, None]) -> None:
    secret = secret.strip()
    for spelling in (secret, quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")):
        for form in (spelling, json.dumps(spelling)[1:-1]):
            if len(form) >= MIN_LENGTH:
                known[form] = None


def protect_credentials(credentials: Mapping[str, object], *, configured: bool = False) -> None:
    for secret in _secret_values(credentials):
        _remember(secret, _configured if configured else _of_callers)


def _secret_values(credentials: Mapping[str, object]) -> Iterator[str]:
    for key, value in credentials.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif (
            isinstance(value, str | int)
            and not isinstance(value, bool)
            and not _IS_PUBLIC(re.sub("[_-]", "", key.lower()))
        ):
            yield str(value)


def redact(text: str) -> str:
    # Longest first, so that a secret which contains another is masked whole.
    for secret in sorted(
        (known for known in [*_configured, *_passing, *_of_callers] if known in text), key=len, reverse=True
    ):
        text = text.replace(secret, "***")
    return text
