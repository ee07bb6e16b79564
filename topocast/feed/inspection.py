"""Builds a feed's inspector of cabling from the config."""

from pipeline.runtime.state import StateStore
from stages.diff import Inspector
from topocast.config.loading import Config


def inspector_for(config: Config | None, store: StateStore) -> Inspector | None:
    """`config` is `None` for a feed whose provider is not the config's."""
    return None
