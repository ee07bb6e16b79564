"""Quotes a server, which may repeat our request, secrets and all, in an escaping of its own."""

import html
import re
from urllib.parse import unquote

from pipeline.secrets import redact
from pipeline.text import quoted

_SHOWN = 300
# Far more than any secret that could reach into the part that is shown.
_READ = 1 << 18
_BACKSLASHED = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|([\\/"']))""")


def said(words: object) -> str:
    """Masked after each layer of escapes is undone, and before it is shortened, which could cut a secret in two."""
    text = redact(str(words)[:_READ])
    for undo in (html.unescape, _without_backslashes, _without_backslashes, unquote):
        text = redact(undo(text))
    return quoted(text, _SHOWN)


def _without_backslashes(text: str) -> str:
    return _BACKSLASHED.sub(lambda found: found[2] or chr(int(found[1], 16)), text)
