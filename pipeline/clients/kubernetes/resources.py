"""What a request is about, and what can go wrong with it."""

from urllib.parse import quote

from msgspec import Struct

from pipeline.errors import InputError, UpstreamError
from pipeline.text import one_line, quoted


class Resource(Struct, frozen=True):
    """A collection of objects. With no `namespace` it is cluster-scoped, or spans all namespaces."""

    api_version: str
    plural: str
    kind: str
    namespace: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def full_name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def within(self, namespace: str) -> "Resource":
        return Resource(self.api_version, self.plural, self.kind, namespace)

    def path(self, name: str = "", subresource: str = "") -> str:
        scope = ("namespaces", self.namespace) if self.namespace else ()
        segments = map(_segment, filter(None, (*scope, self.plural, name, subresource)))
        return "/".join(("/apis" if self.group else "/api", self.api_version, *segments))

    def describe(self, name: str = "", subresource: str = "") -> str:
        """In the words that an RBAC rule uses."""
        words = f"{self.full_name}/{subresource}" if subresource else self.full_name
        words += f" {quoted(name, 253)}" if name else ""
        return f"{words} in namespace {one_line(self.namespace)}" if self.namespace else words


def _segment(name: str) -> str:
    # The API server decodes a path before it splits it, so quoting alone would not keep a slash harmless.
    if name in (".", "..") or "/" in name or "%" in name:
        raise InputError(f"{quoted(name)} cannot be the name of a Kubernetes object")
    return quote(name, safe="", errors="replace")


NODES = Resource("v1", "nodes", "Node")
PODS = Resource("v1", "pods", "Pod")
CONFIG_MAPS = Resource("v1", "configmaps", "ConfigMap")


class Metadata(Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class Stored(Struct, frozen=True, rename="camel", gc=False):
    """The base of the structs that replies are decoded into. Fields that a struct leaves out cost next to nothing."""

    metadata: Metadata = Metadata()


class Condition(Struct, frozen=True, gc=False):
    type: str = ""
    status: str = ""


def is_ready(conditions: list[Condition] | None, *, default: bool) -> bool:
    for condition in conditions or ():
        if condition.type == "Ready":
            return condition.status == "True"
    return default


class Status(Struct, frozen=True):
    """How the API server words an error."""

    code: int = 0
    message: str = ""


class KubeError(UpstreamError):
    """`code` is the API server's HTTP status, or 0 if it gave none. `detail` is its own wording."""

    def __init__(self, message: str, code: int = 0, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.detail = code, detail


def refusal(verb: str, resource: Resource, status: Status, name: str = "", subresource: str = "") -> KubeError:
    detail = one_line(status.message.strip()[:600])
    advice = ""
    if status.code == 401:
        advice = "; check the token or certificate that topocast uses"
    elif status.code == 403 and f"cannot {verb} resource" in detail:
        advice = f"; grant topocast the verb {verb} on {resource.describe(subresource=subresource)}"
    elif status.code == 404 and resource.group and not name and not detail.startswith("namespaces "):
        advice = f"; install the CRD {resource.full_name}, serving {resource.api_version}"
    message = f"cannot {verb} {resource.describe(name, subresource)}: {detail or 'refused'} (HTTP {status.code})"
    return KubeError(message + advice, status.code, detail)
