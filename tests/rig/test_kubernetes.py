"""Other tests rely on these properties of the rig to mean anything."""

from tests.support.program import eventually

CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: racks.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Rack, plural: racks}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def test_reset_leaves_nothing_behind(cluster):
    cluster.create_nodes({"n1": {}, "n2": {}})
    cluster.create_pod("worker", "n1", namespace="jobs")
    cluster.apply(CRD, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}})
    reader, _ = cluster.service_account("reader", rules=[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])
    assert cluster.items("/apis/example.com/v1/racks") == []

    cluster.reset()

    assert cluster.items("/api/v1/nodes") == cluster.items("/api/v1/pods") == []
    assert not cluster.find("/api/v1/namespaces/jobs")
    assert not cluster.find("/api/v1/namespaces/default/configmaps/map")
    eventually(lambda: not cluster.find("/apis/example.com/v1/racks"))
    eventually(lambda: not cluster.allowed(reader, "get", "nodes"))


def test_the_audit_log_shows_only_this_tests_user(cluster):
    token = cluster.plane.tokens[cluster.user]
    cluster.create_node("n1")
    cluster.request("GET", "/api/v1/nodes", token=token)
    mark = cluster.mark()
    cluster.request("DELETE", "/api/v1/nodes/n1", token=token)

    assert [(event.verb, event.name) for event in eventually(lambda: cluster.writes(mark))] == [("delete", "n1")]
    assert [event.verb for event in cluster.audit(resource="nodes")] == ["list", "delete"]
