"""A cabling plan as it is written, before its names are matched to a fabric."""

from msgspec import Struct

ADAPTER = r"mlx\d_\w+|hca-\d+|qib\d+|hfi1_\d+|ibp\d\w+"


class PlannedCable(Struct, frozen=True, gc=False, array_like=True):
    """Large plans are sent to a server, so the form is compact."""

    device: str
    port: str
    far_device: str
    far_port: str
    # Rack and height.
    location: str = ""
    far_location: str = ""


def on_adapter(adapter: str, port: str) -> str:
    """A host's port as one text, for a plan that gives the adapter apart from the number of its port."""
    number = port.lower().removeprefix("port").removeprefix("p").strip()
    return f"{adapter}/P{number}" if number.isdigit() else adapter


class Plan(Struct, frozen=True):
    cables: list[PlannedCable]
    # A capture gives its switches by ID. These are their names, for a switch that has gone or was replaced.
    switch_names: dict[str, str] = {}


class PlanSummary(Struct, frozen=True):
    """The plan's distinct cables, and those found with both ends as planned."""

    cables: int = 0
    matched: int = 0
