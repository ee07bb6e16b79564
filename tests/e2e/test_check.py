"""`topocast check`, on a capture, a config and a server."""

import csv
import io
import json

import pytest

from tests.support.halls import Hall
from tests.support.program import DATA, topocast


@pytest.fixture
def folder(tmp_path):
    """`fabric.txt` has one slow link, and two cables that only `plan.csv` shows to be crossed."""
    hall = Hall.built([[4, 4]])
    rows = [f"{','.join(row)},{'=1+1' if 'gpu' in row[0] else ''},1/3" for row in hall.rows()]
    heading = "StartDevice,StartPort,EndDevice,EndPort,StartDeviceLocation,EndDeviceLocation"
    (tmp_path / "plan.csv").write_text("\n".join([heading, *rows]))
    hall.wire("gpu007 mlx5_2").rate = "1xSDR"
    hall.cross(hall.wire("gpu001 mlx5_0"), hall.wire("gpu002 mlx5_0"))
    (tmp_path / "fabric.txt").write_text(hall.capture())
    return tmp_path


def test_a_sound_fabric_passes():
    done = topocast("check", DATA / "cases" / "director-line-boards" / "fabric.txt", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["problems"], report["plan"]) == (0, [], {"cables": 0, "matched": 0})


def test_a_crew_gets_a_row_for_each_cable_with_cells_that_stay_text(folder):
    done = topocast("check", "fabric.txt", "--plan", "plan.csv", "--format", "csv", cwd=folder)
    rows = [*csv.DictReader(io.StringIO(done.stdout))]
    assert (done.returncode, [row["Kind"] for row in rows]) == (3, ["plan-wrong", "plan-wrong", "slow-link"])
    assert [*rows[2].values()][2:11] == ["'=1+1", "gpu007", "mlx5_2", "1", "'1/3", "leaf-u2-r2", "", "3", "1xSDR"]


def test_a_server_and_its_config_give_the_same_faults(serve, folder):
    provider = {"name": "infiniband-file", "params": {"path": "fabric.txt"}}
    sinks = [{"engine": "slurm", "params": {"topologyConfigPath": "topology.conf"}}]
    server = serve({"provider": provider, "sinks": sinks})
    server.settled()
    assert topocast("check", "--server", server.url, "--format", "hostlist").stdout == "gpu007\n"
    assert server.call("/v1/problems.csv")[1].splitlines()[1].startswith("fault,slow-link,,gpu007,mlx5_2,")
    for origin in (["--server", server.url], ["-c", server.config_path]):
        done = topocast("check", *origin, "--plan", folder / "plan.csv")
        assert (done.returncode, done.stderr) == (3, "")
        assert done.stdout.startswith("2 faults, 0 notes; 94 of 96 planned cables found as planned")
    assert server.call("/v1/problems", {"cables": [["a"]]})[0] == 400


def test_a_plan_needs_cables_to_compare_with(folder):
    model = "blocks: [{switch: leaf, nodes: [a]}]\nswitches: {leaf: {}}"
    done = topocast("check", "-", "--plan", folder / "plan.csv", stdin=model)
    assert (done.returncode, "no cables to compare" in done.stderr) == (2, True)


def test_a_capture_with_no_named_adapter_is_refused_with_the_remedy():
    done = topocast("generate", DATA / "cases" / "no-named-adapter" / "fabric.txt")
    assert done.returncode == 2
    assert all(words in done.stderr for words in ("no adapter carries a host name", "rdma-ndd", "name map"))


def test_generate_inspects_nothing(folder):
    imports = topocast("generate", folder / "fabric.txt", env={"PYTHONVERBOSE": "1"}).stderr
    assert (".tiers'" in imports, ".comparison'" in imports) == (True, False)
