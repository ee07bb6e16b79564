"""Builds components the way the program does, for tests that call them in process."""

from pathlib import Path

import looptime
import pytest

from pipeline.clients import Clients
from pipeline.formats.params import convert
from pipeline.state.store import StateStore
from topocast.config.loading import Config
from topocast.config.settings import Settings, SinkSettings
from topocast.feed.wiring import Wiring


def wiring(clients=None, store=None, folder=None, **settings):
    """Relative paths count from `folder`. Keywords are config keys."""
    config = Config(convert(settings, Settings), (folder or Path.cwd()) / "config.yaml")
    return Wiring(config, clients or Clients(), store or StateStore())


def make_provider(name, params=None, credentials=None, **options):
    return wiring(**options).provider(name, params, "provider.params", credentials)


def make_sink(engine, params=None, name="", is_request=False, **options):
    return wiring(**options).sink(SinkSettings(engine, name, params or {}), "sinks[0]", is_request=is_request)


@pytest.fixture(name="anyio_backend")
def virtual_time():
    """Import this into a test module to run its async tests in virtual time."""
    # The idle timeout turns a deadlock into a failure.
    return "asyncio", {"loop_factory": lambda: looptime.new_event_loop(idle_timeout=5)}
