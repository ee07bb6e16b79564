"""Who may freeze when there is no token. A test's server can only be reached from loopback."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.clients import Clients
from pipeline.errors import InputError
from pipeline.state.store import StateStore
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.http.common import SERVICE
from topocast.http.control import require_operator
from topocast.service.service import Service


@pytest.mark.parametrize(
    ("address", "is_allowed"), [("127.0.0.1", True), ("::1", True), ("192.0.2.7", False), (None, False)]
)
async def test_without_a_token_the_callers_address_decides(address, is_allowed):
    service = Service(Config(Settings(), Path("config.yaml")), Clients(), StateStore())
    request = SimpleNamespace(app={SERVICE: service}, headers={}, remote=address, path="/v1/freeze")
    with nullcontext() if is_allowed else pytest.raises(InputError, match="only to this server's own host"):
        require_operator(request)
