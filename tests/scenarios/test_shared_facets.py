"""Several providers of one facet, where an earlier one hides what a later one says."""

from tests.support.driver import provider
from tests.support.scripted import findings, outage
from topocast.plugin import Domains, Findings

NAMES = [f"n{number}" for number in range(8)]
GOOD = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
RACKS = {name: f"rack{index // 4}" for index, name in enumerate(NAMES)}


def less(table, *names):
    return {name: value for name, value in table.items() if name not in names}


async def test_a_later_providers_last_answer_stays_in_use(site):
    site.providers["scan"].answer = findings(GOOD)
    site.providers["a"].answer = Findings(domains=Domains(RACKS))
    site.providers["b"].answer = Findings(domains=Domains(RACKS))
    await site.start(
        slurm=NAMES, providers=[provider("scan", "fabric"), provider("a", "domains"), provider("b", "domains")]
    )
    await site.rescan(outage(), of="b")
    view = await site.rescan(Findings(domains=Domains(less(RACKS, "n0"), answered=frozenset(NAMES))), of="a")
    assert site.target.domains == RACKS, view.attention


async def test_a_shadowed_providers_scan_without_spines_is_not_published(site):
    site.providers["a"].answer = findings(GOOD)
    site.providers["b"].answer = findings(GOOD)
    await site.start(providers=[provider("a", "fabric"), provider("b", "fabric")])
    await site.rescan(findings({name: (f"x{leaf}",) for name, leaf in GOOD.items()}), of="b")
    view = await site.rescan(findings(less(GOOD, "n0", "n4")), of="a")
    assert (site.target.places["n0"][0], site.target.places["n4"][0]) == (("leaf0", "spine"), ("leaf1", "spine")), (
        view.attention
    )


async def test_a_small_share_is_not_suspect(site):
    site.providers["a"].answer = findings(less(GOOD, "n7"))
    site.providers["b"].answer = findings(GOOD)
    await site.start(providers=[provider("a", "fabric"), provider("b", "fabric")])
    view = await site.rescan(findings(less(GOOD, "n7") | {"n8": "leaf1"}), of="b")
    assert not view.hold


async def test_removing_the_file_of_racks_can_reach_green(site):
    (site.folder / "tree.conf").write_text(
        "SwitchName=l0 Nodes=n[0-3]\nSwitchName=l1 Nodes=n[4-7]\nSwitchName=s Switches=l[0-1]\n"
    )
    (site.folder / "racks.conf").write_text("BlockName=r0 Nodes=n[0-3]\nBlockName=r1 Nodes=n[4-7]\n")
    tree, racks = (
        {"name": "topology-file", "id": one, "params": {"path": str(site.folder / f"{one}.conf")}}
        for one in ("tree", "racks")
    )
    await site.start(slurm=NAMES, providers=[tree, racks | {"facets": ["domains"]}], wait=3)
    assert site.target.domains
    await site.reload(providers=[tree])
    view = await site.rescan()
    if change := (view.hold and view.hold.id) or view.unseen_change:
        await site.accept(change)
    await site.restart(wait=600)
    assert list((await site.look()).attention) == []
