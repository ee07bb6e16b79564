"""A real Kubernetes API server with small synchronous helpers. Outside pytest: `with Cluster() as cluster:`."""

import http.client
import itertools
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests.rig.audit import audit_event
from tests.rig.control_plane import SCHEDULER, USER_GROUP, USERS, ControlPlane
from tests.support.program import eventually

WRITES = ("create", "update", "patch", "delete", "deletecollection")
MERGE_PATCH = "application/merge-patch+json"
_RBAC = "rbac.authorization.k8s.io"
_CRDS = ("apiextensions.k8s.io/v1", "customresourcedefinitions", "")
# The API server's own roles and bindings carry this label, and clean-up spares whatever does.
_BUILT_IN = "kubernetes.io/bootstrapping"


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def node(name, labels=None, annotations=None, provider_id="", gpus=0, ready=True):
    """A Node manifest that the scheduler accepts pods for."""
    resources = {"cpu": "64", "memory": "512Gi", "pods": "110"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {"providerID": provider_id},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        },
    }


def _prefix(api_version):
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


class Cluster:
    """The helpers act as an administrator. The program under test gets `env`, which names the audited `user`."""

    def __init__(self):
        self.plane = ControlPlane()
        self._tls = ssl.create_default_context(cafile=self.plane.certificate)
        self._idle, self._lock, self._resources = [], threading.Lock(), {}
        self._users, self._kubelet, self._clean_since = itertools.cycle(USERS), None, 0
        self._crds = ()

    def __enter__(self):
        try:
            self.plane.start_etcd()
            self.start_apiserver()
            binding = {
                "metadata": {"name": USER_GROUP, "labels": {_BUILT_IN: "rig"}},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "Group", "name": USER_GROUP}],
            }
            self.request("POST", f"/apis/{_RBAC}/v1/clusterrolebindings", binding)
            eventually(lambda: self.find("/api/v1/namespaces/default"))
            self.reset()
            eventually(lambda: self.allowed(self.user, "list", "nodes", groups=[USER_GROUP]))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._stop_extras()
        self._drop_connections()
        self.plane.close()

    # Processes

    @property
    def url(self):
        return f"https://127.0.0.1:{self.plane.port}"

    def start_apiserver(self):
        def ready():
            for daemon in self.plane.daemons.values():
                daemon.require_running()
            return self.call("GET", "/readyz")[0] == 200

        self.plane.start_apiserver()
        eventually(ready, timeout=240, interval=0.2)

    def stop_apiserver(self):
        self.plane.stop("apiserver")
        self._drop_connections()

    def restart_apiserver(self):
        self.stop_apiserver()
        self.start_apiserver()

    def start_scheduler(self):
        self.plane.start_scheduler(self._write_kubeconfig(SCHEDULER, self.plane.tokens[SCHEDULER]))

    @property
    def kubelet(self):
        """Started on first use. It serves the Nodes that are created from then on."""
        from tests.rig.kubelet import Kubelet

        self._kubelet = self._kubelet or Kubelet(self.plane.certificate, self.plane.key)
        return self._kubelet

    def _stop_extras(self):
        self.plane.stop("scheduler")
        if self._kubelet:
            self._kubelet.close()
            self._kubelet = None

    def reset(self, crds=()):
        """Delete whatever was created, as the audit log tells it, and move on to a new user.

        The cluster then has the CRDs in the files `crds`. They stay while test after test asks for the same, since
        the API server delays every create by 2 s while its CRD is new.
        """
        self._stop_extras()
        if "apiserver" not in self.plane.daemons:
            self.start_apiserver()
        created = [e for e in self.audit(self._clean_since, user=None, code=201) if "/" not in e.resource]
        collections = {(e.api_version, e.resource, e.namespace) for e in created}
        is_new = crds != self._crds or bool(self.writes(user=None, resource=_CRDS[1]))
        if is_new:
            collections.add(_CRDS)
        # CRDs go last: deleting them as a collection leaves their objects stored, to reappear with the CRD.
        for version, resource, namespace in sorted(collections, key=lambda c: c == _CRDS):
            if resource not in ("namespaces", "subjectaccessreviews"):
                self._empty(_prefix(version) + (f"/namespaces/{namespace}" if namespace else "") + f"/{resource}")
        for name in {e.name for e in created if e.resource == "namespaces"}:
            # No controller runs, so the finalizer is ours to remove.
            self.call("DELETE", f"/api/v1/namespaces/{name}")
            self.call("PUT", f"/api/v1/namespaces/{name}/finalize", {"metadata": {"name": name}, "spec": {}})
        if is_new:
            eventually(lambda: not self.items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions"))
            self.apply(*crds)
            self._crds = crds
        self._clean_since = self.mark()
        self.user = self.new_user()
        self.kubeconfig = self.kubeconfig_for(self.user)
        self.env = {"KUBECONFIG": str(self.kubeconfig)}

    def _empty(self, path):
        _, deleted = self.call("DELETE", path, query={"labelSelector": f"!{_BUILT_IN}", "gracePeriodSeconds": 0})
        for item in (isinstance(deleted, dict) and deleted.get("items")) or ():
            if item["metadata"].get("finalizers"):
                self.call("PATCH", f"{path}/{item['metadata']['name']}", {"metadata": {"finalizers": None}})

    # Identities

    def new_user(self):
        """The name of another audited user with full rights."""
        return next(self._users)

    def kubeconfig_for(self, user, namespace="default"):
        return self._write_kubeconfig(user, self.plane.tokens[user], namespace)

    def service_account(self, name, namespace="default", rules=None, pod=None):
        """Its user name and a kubeconfig. `rules` are granted cluster-wide; `pod` binds the token to that pod."""
        path, user = f"/api/v1/namespaces/{namespace}/serviceaccounts", f"system:serviceaccount:{namespace}:{name}"
        self.create_namespace(namespace)
        self.call("POST", path, {"metadata": {"name": name}})
        if rules:
            role = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": f"{namespace}-{name}"}}
            binding = {
                "roleRef": {"kind": "ClusterRole", "name": f"{namespace}-{name}"},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            }
            self.apply(role | {"kind": "ClusterRole", "rules": rules}, role | {"kind": "ClusterRoleBinding"} | binding)
            last = rules[-1]
            eventually(
                lambda: self.allowed(
                    user,
                    last["verbs"][0],
                    last["resources"][0],
                    last["apiGroups"][0],
                    name=last.get("resourceNames", [""])[0],
                )
            )
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        token = self.request("POST", f"{path}/{name}/token", {"spec": spec})["status"]["token"]
        return user, self._write_kubeconfig(f"{namespace}-{name}-{pod or ''}", token, namespace)

    def allowed(self, user, verb, resource, group="", namespace="", name="", groups=()):
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "resource": resource, "subresource": subresource, "group": group}
        attributes |= {"namespace": namespace, "name": name}
        review = {"spec": {"user": user, "groups": list(groups), "resourceAttributes": attributes}}
        return self.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]

    def _write_kubeconfig(self, name, token, namespace="default"):
        server = {"server": self.url, "certificate-authority": str(self.plane.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": server}],
            "users": [{"name": "rig", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig", "namespace": namespace}}],
        }
        path = self.plane.folder / f"{name.replace(':', '-')}-{namespace}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    # Requests

    def call(self, method, path, body=None, query=None, content_type=None, token=None):
        """The status and the decoded reply. A PATCH is a merge patch unless told otherwise."""
        headers = {
            "Authorization": f"Bearer {token or self.plane.tokens['admin']}",
            "Content-Type": content_type or (MERGE_PATCH if method == "PATCH" else "application/json"),
        }
        target = f"{path}?{urlencode(query)}" if query else path
        with self._lock:
            reused = self._idle.pop() if self._idle else None
        connection = reused or http.client.HTTPSConnection("127.0.0.1", self.plane.port, timeout=120, context=self._tls)
        try:
            connection.request(method, target, None if body is None else json.dumps(body).encode(), headers)
            reply = connection.getresponse()
            data = reply.read()
        except (ConnectionError, ssl.SSLError):
            connection.close()
            if not reused:
                raise
            # The server closes connections that stay idle.
            return self.call(method, path, body, query, content_type, token)
        self._idle.append(connection)
        return reply.status, json.loads(data) if data.startswith(b"{") else data.decode()

    def _drop_connections(self):
        while self._idle:
            self._idle.pop().close()

    def request(self, method, path, body=None, **options):
        """The decoded reply, or ApiError."""
        status, reply = self.call(method, path, body, **options)
        if status >= 300:
            raise ApiError(status, reply.get("message") if isinstance(reply, dict) else reply)
        return reply

    def find(self, path):
        """The object, or None."""
        status, reply = self.call("GET", path)
        if status not in (200, 404):
            raise ApiError(status, reply)
        return reply if status == 200 else None

    def items(self, path, **query):
        return self.request("GET", path, query=query)["items"]

    def each(self, function, values):
        """`function` of each value, eight at a time."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(function, values))

    # Objects

    def create_namespace(self, name):
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def path_of(self, manifest, namespace="default"):
        version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]

        def look_up():
            listed = (self.find(_prefix(version)) or {}).get("resources", [])
            return next((r for r in listed if r["kind"] == kind and "/" not in r["name"]), None)

        resource = self._resources[version, kind] = self._resources.get((version, kind)) or eventually(look_up)
        scope = f"/namespaces/{metadata.get('namespace', namespace)}" if resource["namespaced"] else ""
        return f"{_prefix(version)}{scope}/{resource['name']}/{metadata['name']}"

    def apply(self, *manifests, namespace="default"):
        """Create or update objects given as dicts, YAML text or paths. Returns once any CRD among them is served."""
        applied = []
        for given in manifests:
            text = given.read_text() if isinstance(given, Path) else given
            for manifest in [text] if isinstance(text, dict) else filter(None, yaml.load_all(text, yaml.CSafeLoader)):
                path = self.path_of(manifest, namespace)
                if self._resources[manifest["apiVersion"], manifest["kind"]]["namespaced"]:
                    self.create_namespace(manifest["metadata"].get("namespace", namespace))
                options = {"fieldManager": "rig", "force": "true"}
                applied.append(
                    self.request("PATCH", path, manifest, query=options, content_type="application/apply-patch+yaml")
                )
                if manifest["kind"] == "CustomResourceDefinition":
                    self._wait_until_served(manifest["spec"])
        return applied

    def restore(self, manifest):
        """Create an object exactly as it was saved, with its UID, which the API server would choose anew."""
        path, metadata = self.path_of(manifest), manifest["metadata"]
        if namespace := metadata.get("namespace"):
            self.create_namespace(namespace)
        self.request("POST", path.rpartition("/")[0], manifest)
        group, plural = manifest["apiVersion"].rpartition("/")[0], path.split("/")[-2]
        parts = {"nodes": ["minions"], "leases": ["leases"]}.get(plural, [group, plural])
        self.plane.overwrite("/".join(filter(None, ["/registry", *parts, namespace, metadata["name"]])), manifest)
        assert self.find(path)["metadata"]["uid"] == metadata["uid"]

    def _wait_until_served(self, spec):
        plural = spec["names"]["plural"]
        for prefix in (f"/apis/{spec['group']}/{version['name']}" for version in spec["versions"] if version["served"]):
            eventually(lambda p=prefix: plural in [r["name"] for r in (self.find(p) or {}).get("resources", [])])
        storage = next(version["name"] for version in spec["versions"] if version["storage"])
        eventually(lambda: self.call("GET", f"/apis/{spec['group']}/{storage}/{plural}")[0] == 200)

    def create_node(self, name, labels=None, annotations=None, **options):
        return self.create_nodes([node(name, labels, annotations, **options)])[0]

    def create_nodes(self, nodes):
        """From manifests, or from a map of name to labels."""
        manifests = [node(*entry) for entry in nodes.items()] if isinstance(nodes, dict) else nodes
        # Without the stand-in, an exec must not reach a kubelet that this machine may have on the usual port.
        endpoint = {"daemonEndpoints": {"kubeletEndpoint": {"Port": self._kubelet.port if self._kubelet else 9}}}
        manifests = [manifest | {"status": manifest.get("status", {}) | endpoint} for manifest in manifests]
        return self.each(lambda manifest: self.request("POST", "/api/v1/nodes", manifest), manifests)

    def patch_node(self, name, labels=None, annotations=None):
        """A value of None removes the key."""
        metadata = {"labels": labels or {}, "annotations": annotations or {}}
        return self.request("PATCH", f"/api/v1/nodes/{name}", {"metadata": metadata})

    def patch_node_status(self, name, ready=True, heartbeat=None):
        condition = {"type": "Ready", "status": str(ready), "lastHeartbeatTime": heartbeat}
        return self.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [condition]}})

    def delete_node(self, name):
        self.request("DELETE", f"/api/v1/nodes/{name}")

    def get_node(self, name):
        return self.request("GET", f"/api/v1/nodes/{name}")

    def labels(self, name):
        return self.get_node(name)["metadata"].get("labels", {})

    def annotations(self, name):
        return self.get_node(name)["metadata"].get("annotations", {})

    def all_labels(self):
        return {n["metadata"]["name"]: n["metadata"].get("labels", {}) for n in self.items("/api/v1/nodes")}

    def create_pod(self, name, node="", namespace="default", labels=None, ready=True, spec=None, metadata=None):
        """A pod on `node` is Running. One with no node is left to the scheduler. The last two are merged in."""
        self.create_namespace(namespace)
        manifest = {
            "metadata": {"name": name, "labels": labels or {}} | (metadata or {}),
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]} | (spec or {}),
        }
        pod = self.request("POST", f"/api/v1/namespaces/{namespace}/pods", manifest)
        return self.set_pod_ready(name, ready, namespace) if node else pod

    def set_pod_ready(self, name, ready=True, namespace="default"):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        return self.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/{name}/status", {"status": status})

    def delete_pod(self, name, namespace="default"):
        self.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{name}", query={"gracePeriodSeconds": 0})

    # The audit log

    def mark(self):
        return self.plane.audit_log.stat().st_size

    def audit(self, since=None, user="", verb=None, resource=None, code=None):
        """The requests since a mark, by `self.user` unless another is named (None: anyone). A filter may be a tuple."""
        with self.plane.audit_log.open("rb") as log:
            log.seek(self._clean_since if since is None else since)
            lines = log.read().split(b"\n")[:-1]
        wanted = {"user": self.user if user == "" else user, "verb": verb, "resource": resource, "code": code}
        wanted = {key: v if isinstance(v, tuple) else (v,) for key, v in wanted.items() if v is not None}
        events = filter(None, map(audit_event, lines))
        return [event for event in events if all(getattr(event, key) in values for key, values in wanted.items())]

    def writes(self, since=None, **filters):
        return self.audit(since, verb=WRITES, **filters)
