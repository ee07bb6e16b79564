"""How large and how long."""

from msgspec import Struct


class Size(Struct, frozen=True):
    capture_hosts: int = 10_240
    model_nodes: int = 100_000
    kubernetes_nodes: int = 5_000
    traced_nodes: int = 10_000
    open_sockets: int = 10_000
    # How often a quick measurement is repeated, and a slow one.
    runs: int = 7
    slow_runs: int = 3
    changes: int = 40
    heartbeats_per_second: int = 500
    rest_seconds: float = 60
    soak_seconds: float = 600
    soak_clients: int = 50
    soak_events_per_second: int = 200


FULL = Size()
# Enough to show that each benchmark works and that its counts are right. Its times mean little.
SMALL = Size(
    open_sockets=100,
    capture_hosts=1_280,
    model_nodes=720,
    kubernetes_nodes=72,
    traced_nodes=360,
    runs=1,
    slow_runs=1,
    changes=2,
    heartbeats_per_second=50,
    rest_seconds=2.5,
    soak_seconds=4,
    soak_clients=5,
    soak_events_per_second=20,
)
