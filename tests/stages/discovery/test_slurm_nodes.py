"""Slurm's other names for its nodes, and what its states mean."""

import anyio
import pytest

from pipeline.clients.pdsh import run_on_hosts
from pipeline.clients.slurm import parse_nodes
from pipeline.formats.duration import Duration
from pipeline.model.host_names import NodeNames, match_names
from pipeline.runtime.messages import Answer, Scope
from stages.discovery.inventory.slurm import SlurmNodes
from stages.discovery.providers.nvlink.smi import domains_by_pdsh
from stages.normalize.reading import reading_of
from stages.source import slurm as source
from tests.rig.pdsh import install_ssh
from tests.rig.slurm import Slurmctld
from tests.support.components import make_provider
from tests.support.kube import until
from tests.support.program import DATA
from tests.support.scripted import listing


@pytest.mark.parametrize(
    ("state", "offline", "unhealthy"),
    [
        ("ALLOCATED+COMPLETING", False, False),
        ("MIXED+PLANNED+REBOOT_REQUESTED", False, False),
        ("MIXED+DRAIN", True, True),
        ("IDLE+NOT_RESPONDING", True, True),
        ("IDLE*+DRAIN", True, True),
        ("IDLE+MAINTENANCE+RESERVED", True, False),
        ("IDLE+CLOUD+POWERED_DOWN", True, False),
        ("IDLE~", True, False),
        ("ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP", True, False),
        ("DOWN+CLOUD+POWERED_DOWN", True, True),
    ],
)
def test_states(state, offline, unhealthy):
    node = parse_nodes(f"NodeName=n State={state}")["n"]
    assert (node.offline, node.unhealthy) == (offline, unhealthy)


def test_a_host_name_goes_before_an_address_and_a_nodes_own_name():
    aliases = {"a": ("b",), "b": ("a",), "c": ("vm-c", "c-ib"), "d": ("vm-d",), "e": ("vm-e",), "absent": ("f",)}
    found = match_names(["a", "B.example", "c-ib", "d", "e", "vm-e", "f"], NodeNames("abcdef", aliases))
    assert found.nodes == {"a": "b", "B.example": "a", "c-ib": "c", "d": "d", "vm-e": "e"}


async def test_ssh_goes_to_the_host_name_and_then_to_the_address(fake_command):
    install_ssh(fake_command)
    aliases = {"a": ("vm-a", "addr-a"), "b": ("down-b", "addr-b"), "c": ("down-c",), "d": ("fails", "addr-d")}
    replies = await run_on_hosts(NodeNames("abcde", aliases), "echo $HOST; [ $HOST != fails ]", timeout=60)
    reached = {name: reply.stdout.strip() for name, reply in replies.items()}
    assert reached == {"a": "vm-a", "b": "addr-b", "c": "", "d": "fails", "e": "e"}


async def test_a_sick_gpu_is_no_answer(fake_command):
    install_ssh(fake_command)
    fake_command(
        "nvidia-smi",
        """case $HOST in
one) echo 'u-1, 7'; echo '[GPU requires reset], [GPU requires reset]';;
lost) echo 'Unable to determine the device handle for GPU1: Unknown Error'; echo 'u-1, 7'; exit 15;;
all) echo '[Unknown Error], [Unknown Error]'; echo '[N/A], [N/A]';;
empty) echo 'No devices were found';;
none) echo '[Not Supported], [Not Supported]';;
esac""",
    )
    found = await domains_by_pdsh(listing(["one", "lost", "all", "empty", "none"]))
    assert found.domains.domains == {"one": "u-1.7", "lost": "u-1.7"}
    assert (set(found.domains.answered), found.silent) == ({"none"}, {"all", "empty"})
    assert "[Unknown Error]" in found.domains.reasons["all"]
    assert "[GPU requires reset]" in found.domains.unhealthy["one"]
    assert set(found.domains.unhealthy) == {"one", "lost", "all", "empty"}


@pytest.fixture
def slurm(tmp_path, fake_command):
    (tmp_path / "topology.conf").write_text("SwitchName=all Nodes=spare\n")
    controller = Slurmctld(tmp_path, ["spare"])
    nodes = [f"NodeName=hpc-{n + 1} NodeHostname=vm-k7q{c} NodeAddr=127.0.1.{n + 1}\n" for n, c in enumerate("abcdef")]
    settings = tmp_path / "slurm.conf"
    settings.write_text(settings.read_text().replace("PartitionName=all", "".join(nodes) + "PartitionName=all"))
    with controller:
        fake_command("scontrol", controller.script("scontrol"))
        yield controller


async def test_the_real_slurms_nodes_are_found_by_host_name(slurm):
    provider = make_provider("infiniband-file", {"path": "fabric.txt"}, folder=DATA / "cases/slurm-nodehostname")
    roster = await SlurmNodes().roster()
    assert roster.aliases["hpc-1"] == ("vm-k7qa", "127.0.1.1")
    inventory = await SlurmNodes().inventory(provider, roster, None)
    answer = Answer(1, await provider.discover(inventory), Scope("file"), inventory, roster)
    paths = reading_of(answer).facets["fabric"].facet.values
    assert paths["hpc-1"] == paths["hpc-2"] == paths["hpc-3"] != paths["hpc-4"] == paths["hpc-5"] == paths["hpc-6"]


async def test_draining_and_resuming_on_the_real_slurm_trigger_a_discovery(slurm, monkeypatch):
    reasons, polls, show_nodes = [], [], source.show_nodes

    async def counted():
        polls.append(await show_nodes())
        return polls[-1]

    monkeypatch.setattr(source, "show_nodes", counted)
    monkeypatch.setattr(source, "_REST_FACTOR", 1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(source.SlurmSource(source.SlurmSourceParams(Duration(0.1)), None).watch, reasons.append)
        await until(lambda: polls)
        for change, unhealthy in ((["State=DRAIN", "Reason=tray"], True), (["State=RESUME"], False)):
            reasons.clear()
            slurm.run("scontrol", "update", "NodeName=spare", *change)
            await until(lambda: any("spare" in reason for reason in reasons))
            roster = await SlurmNodes().roster()
            assert ("spare" in roster.down, "spare" in roster.unhealthy) == (True, unhealthy)
        tasks.cancel_scope.cancel()


def test_a_job_changes_nothing_that_is_polled():
    idle, busy = (parse_nodes(f"NodeName=n CPUAlloc={n} State={state}") for n, state in ((0, "IDLE"), (8, "MIXED")))
    assert idle == busy


async def test_the_other_gpus_of_a_saved_sweep_name_the_domain(fake_command):
    fake_command("pdsh", f"cat {DATA}/cases/smi-one-sick-gpu/smi.txt")
    domains = (await domains_by_pdsh(listing(["wren01", "wren02"]))).domains.domains
    assert domains["wren02"] == domains["wren01"] == "1f0c2a6e-0000-4000-8000-00000000a001.7"
