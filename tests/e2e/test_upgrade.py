"""What each earlier release saved opens whole, and the upgrade rewrites no target. See tests/data/state/README.md."""

import json
from collections import Counter

import pytest

from tests.support.kube import CLIQUE, DOMAIN, tier
from tests.support.models import file_sink, model, model_config
from tests.support.program import eventually, save, topocast
from tests.support.saved_states import REQUEST, STATES, restore_objects, unpack

STATE = "/api/v1/namespaces/default/configmaps/state"


def within(actual, shape):
    """`actual` without the keys that `shape` lacks, since replies may gain keys."""
    if isinstance(actual, dict) and isinstance(shape, dict):
        return {key: within(actual[key], shape[key]) for key in shape if key in actual}
    if isinstance(actual, list) and isinstance(shape, list) and len(actual) == len(shape):
        return [within(*pair) for pair in zip(actual, shape, strict=True)]
    return actual


def assert_same_nodes(actual, saved):
    assert actual.keys() == saved.keys()
    assert within(actual, saved) == saved


class Upgraded:
    """Today's server on a copy of a saved case. `said` is what the earlier release answered before it stopped."""

    def __init__(self, case, folder, serve):
        self.folder, self._serve, self._is_first_release = folder, serve, case.startswith("0.1.0/")
        self._config, self.said = unpack(case, folder)
        self.revision, self.targets_before = self.said["revision"], self.targets()

    def start(self, env=None):
        # The samples age, and must not expire.
        self.server = self._serve(self._config | {"history": {"keep": "36500d"}}, env)
        return self

    def restart(self):
        assert self.server.stop() == 0
        self.server.start()

    def targets(self):
        return {
            path.name: (path.stat().st_ino, path.stat().st_mtime_ns, path.read_text())
            for path in self.folder.glob("*.conf*")
        }

    def text(self, name="topology.conf"):
        return (self.folder / name).read_text()

    def get(self, route):
        code, text = self.server.call(f"/v1/{route}")
        assert code == 200, text
        return json.loads(text)

    def run(self, *arguments):
        done = topocast(*arguments, "--server", self.server.url)
        assert done.returncode == 0, done.stdout + done.stderr

    def kinds(self):
        # While a suspect scan is held, nothing confirms the saved topology, and the sinks wait for that.
        return sorted({entry["kind"] for entry in self.server.status()["attention"]} - {"sink-pending"})

    def assert_whole(self, attention=()):
        eventually(lambda: self.server.status()["discovery"]["runs"] and self.kinds() == list(attention))
        if not attention:
            self.server.settled()
        said, status, snapshot = self.said, self.server.status(), self.get("snapshot")
        assert status["revision"] == snapshot["revision"] == self.revision
        held = [one["change"] for one in status["held"]]
        if self._is_first_release and len(held) == len(said["held"]):
            # 0.1.0 saved no hold. The first scan finds it again, and that ID must then last.
            said["held"], self._is_first_release = held, False
        assert held == said["held"]
        assert within(status["frozen"], said["frozen"]) == said["frozen"]
        assert_same_nodes(snapshot["nodes"], said["snapshot"]["nodes"])
        # It has gained the names that a sink had adopted.
        assert snapshot["switchNames"].items() >= said["snapshot"]["switchNames"].items()
        for key in ("published", "unplaced", "groups"):
            assert snapshot[key] == said["snapshot"][key], key
        if said["history"]:
            assert within(self.get("history")["revisions"], said["history"]) == said["history"]
        for revision, nodes in said["earlier"].items():
            assert_same_nodes(self.get(f"snapshot?revision={revision}")["nodes"], nodes)
        assert self.targets() == self.targets_before

    def assert_whole_twice(self, attention=()):
        """The second start reads what the first one saved."""
        self.assert_whole(attention)
        self.restart()
        self.assert_whole(attention)


@pytest.fixture
def saved(serve, tmp_path):
    return lambda case: Upgraded(case, tmp_path, serve)


def test_a_group_keeps_the_name_that_only_the_first_releases_state_knows(saved):
    old = saved("0.1.0/plain").start()
    old.assert_whole_twice()
    assert [name for name, switches in old.get("snapshot")["groups"].items() if name not in switches]


def test_providers_overrides_adopted_names_and_an_accepted_fault_stay_and_an_old_revision_comes_back(saved):
    old = saved("0.2.0/plain").start()
    old.assert_whole_twice()
    [fault], [before] = old.get("problems")["problems"], old.said["problems"]
    assert (fault["kind"], fault["severity"], fault["since"]) == ("missing-rail", "note", before["since"])
    assert old.get("snapshot")["overridden"] == old.said["snapshot"]["overridden"]

    old.run("rollback", 1)
    assert_same_nodes(old.get("snapshot")["nodes"], old.said["earlier"]["1"])
    eventually(lambda: "SwitchName=ib1 Nodes=gpu[001-004,008]\n" in old.text())
    assert "SwitchName=eth Nodes=cpu[1-2]\n" in old.text()
    old.run("thaw")
    old.server.settled(old.revision + 2)
    assert old.text() == old.targets_before["topology.conf"][2]


@pytest.mark.parametrize(
    ("case", "nodes"), [("0.1.0/holding", "n[1-4]"), ("0.2.0/holding", "n[1-4]"), ("0.2.0/suspect", "other[1-4]")]
)
def test_a_hold_keeps_its_id_and_can_be_accepted(saved, case, nodes):
    old = saved(case).start()
    old.assert_whole_twice(["held"])
    old.run("accept", *old.said["held"])
    assert old.server.settled(old.revision + 1)["held"] == []
    assert f"SwitchName=leaf1 Nodes={nodes}\n" in old.text()
    assert "n[5-8]" not in old.text()


@pytest.mark.parametrize("case", ["0.2.0/frozen", "0.2.0/rolled-back"])
def test_a_freeze_lasts_until_a_thaw_publishes_what_waited(saved, case):
    old = saved(case).start()
    old.assert_whole_twice(["frozen"])
    old.run("thaw")
    assert old.server.settled(old.revision + 1)["frozen"] is None
    assert "SwitchName=leaf1 Nodes=n[1-3,5]\n" in old.text()


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_a_requests_target_is_still_guarded(saved, tmp_path, version):
    old = saved(f"{version}/request").start()
    whole = old.text("model.yaml")
    save(tmp_path / "model.yaml", model("n[1-4]"))
    code, text = old.server.generate(REQUEST)
    assert (code, "is held" in text, old.targets()) == (409, True, old.targets_before)
    save(tmp_path / "model.yaml", whole)
    assert (old.server.generate(REQUEST), old.targets()) == ((200, "OK\n"), old.targets_before)


def test_the_first_change_after_an_upgrade_from_the_first_release_can_be_rolled_back(saved, tmp_path):
    old = saved("0.1.0/holding")
    save(tmp_path / "model.yaml", model("n[1-3,5]", "n[4,6-8]", "n[9-12]"))
    old.start().server.settled(old.revision + 1)
    old.run("rollback", old.revision)
    assert_same_nodes(old.get("snapshot")["nodes"], old.said["snapshot"]["nodes"])
    eventually(lambda: old.text() == old.targets_before["topology.conf"][2])


def test_every_field_of_the_first_format_is_read_and_guards(serve, tmp_path):
    save(tmp_path / "state.json", (STATES / "format-1.json").read_bytes())
    save(tmp_path / "model.yaml", model("other[1-4]"))
    server = serve(model_config(file_sink("tree", "slurm", "tree.conf"), stateFile="state.json"))
    eventually(lambda: server.status()["held"])
    snapshot = json.loads(server.call("/v1/snapshot")[1])
    assert (snapshot["revision"], snapshot["nodes"]["n1"]["subDomain"]) == (7, "nvl1.r1")


# On Kubernetes


def without_marks(found):
    metadata = found["metadata"]
    pairs = [*metadata.get("labels", {}).items(), *metadata.get("annotations", {}).items()]
    marks = ("topocast/sink", "topocast/installation", "topocast/labels")
    kept = {key: value for key, value in pairs if not key.endswith(marks)}
    return found | {"metadata": (metadata["uid"], kept)}


def has_first_releases_mark(found):
    labels, annotations = (found["metadata"].get(part, {}) for part in ("labels", "annotations"))
    return "topocast/labels" in annotations or ("topocast/sink" in labels and "topocast/installation" not in labels)


def members(cluster):
    """The Nodes in HyperNodes, and the count of each kind of object that follows the Nodes."""
    hypernodes = cluster.items("/apis/topology.volcano.sh/v1alpha1/hypernodes")
    listed = [one for found in hypernodes for one in found["spec"]["members"] if one["type"] == "Node"]
    nfd = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/nfd"
    counts = [len(hypernodes), *(len(cluster.items(f"{nfd}/{kind}")) for kind in ("nodefeatures", "nodefeaturegroups"))]
    return sorted(one["selector"]["exactMatch"]["name"] for one in listed), counts


@pytest.mark.usefixtures("scheduler_crds")
@pytest.mark.parametrize("case", ["0.1.0/kubernetes", "0.2.0/kubernetes", "0.2.0/kubernetes-upgraded"])
def test_on_kubernetes_only_old_marks_are_rewritten_and_what_they_mark_is_still_owned(saved, cluster, tmp_path, case):
    old = saved(case)
    targets = [one for one in restore_objects(cluster, tmp_path) if one["metadata"].get("namespace") != "default"]
    paths = [cluster.path_of(one) for one in targets]
    before, mark = [without_marks(cluster.find(path)) for path in paths], cluster.mark()
    old.start({"NFD_NAMESPACE": "nfd"}).assert_whole_twice()

    assert [without_marks(cluster.find(path)) for path in paths] == before
    may_patch = Counter(
        ("patch", path) for path, one in zip(paths, targets, strict=True) if has_first_releases_mark(one)
    )
    written = Counter(
        (one.verb, one.uri.partition("?")[0]) for one in cluster.writes(mark) if one.namespace != "default"
    )
    assert not written - may_patch

    # The second rack's objects go with it, whichever release made them.
    leaf = cluster.labels("n1")[tier(0)]
    for name in ("n3", "n4", "n5"):
        cluster.patch_node(name, {"leaf": "leaf1", CLIQUE: "nvl1"})
    cluster.delete_node("n1")
    eventually(lambda: members(cluster) == (["n2", "n3", "n4", "n5"], [3, 4, 3]))
    eventually(lambda: {(one[tier(0)], one[DOMAIN]) for one in cluster.all_labels().values()} == {(leaf, "nvl1")})
    if old.said["history"]:
        old.run("rollback", old.revision)
        eventually(lambda: cluster.labels("n5")[DOMAIN] == "nvl2")


def test_a_state_config_map_that_is_deleted_under_a_running_server_is_saved_again(cluster, serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    server = serve(model_config(file_sink("tree", "slurm", "tree.conf"), stateConfigMap="state"))
    server.settled()
    save(tmp_path / "model.yaml", model("n[1-3]", "n[4-8]"))
    server.settled(2)
    server.stop()
    # After a start that changes nothing, no save is under way that could bring the ConfigMap back by chance.
    server.start().settled(2)
    cluster.request("DELETE", STATE)
    eventually(lambda: cluster.find(STATE), timeout=20)
    server.process.kill()
    server.process.wait()
    assert [one["revision"] for one in server.start().settled()["recent"]] == [2, 1]
