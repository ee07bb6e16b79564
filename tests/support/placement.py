"""Runs `capacity` and `spread` in this process, on a topology saved as a snapshot."""

import gc
import json

import msgspec
from click.testing import CliRunner

from pipeline.model.revision import Snapshot
from tests.support.program import eventually
from topocast.cli import cli
from topocast.reports.snapshot import Sight


def judged_pods(cluster, selector=""):
    """The pods that match, once the scheduler has bound or refused each of them."""

    def judged():
        pods = cluster.items("/api/v1/namespaces/default/pods", labelSelector=selector)
        return all(pod["status"].get("conditions") for pod in pods) and pods

    return eventually(judged, timeout=120)


class Asker:
    def __init__(self, folder, topology):
        self.path = folder / "snapshot.json"
        self.path.write_bytes(msgspec.json.encode(Sight(Snapshot(1, topology=topology)).document()))

    def run(self, command, *options):
        try:
            return CliRunner().invoke(cli, [command, str(self.path), *map(str, options)], catch_exceptions=False)
        finally:
            gc.enable()

    def json(self, command, *options):
        result = self.run(command, *options, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def error(self, command, *options, code=2):
        result = self.run(command, *options)
        assert (result.exit_code, result.stdout) == (code, ""), result.output
        return result.stderr

    def fitting_domains(self, size):
        return [fit["name"] for fit in self.json("capacity", "--fit", size)["fits"] if fit["level"] == "domain"]
