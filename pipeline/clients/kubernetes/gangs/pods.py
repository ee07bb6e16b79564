"""A pod with the fields that decide where it may run."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from functools import cache

from msgspec import Struct

from pipeline.clients.kubernetes.usage import PodMetadata, PodSpec, PodStatus, PodUsage, Taint

HOSTNAME = "kubernetes.io/hostname"
_QUANTITY = re.compile(r"(.*?)([KMGTPE]i|[numkMGTPE])?").fullmatch
_UNITS = {unit: Decimal(1000) ** (power - 3) for power, unit in enumerate("num kMGTPE")}
_UNITS |= {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)}


class Expression(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Gt", "Lt"):
            try:
                value, bound = int(labels[self.key]), int(self.values[0])
            except (LookupError, ValueError):
                return False
            return value > bound if self.operator == "Gt" else value < bound
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Struct, frozen=True, rename="camel"):
    """A label selector, or a term of a node selector."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    def matches(self, labels: Mapping[str, str], name: str = "") -> bool:
        return (
            self.match_labels.items() <= labels.items()
            and all(one.matches(labels) for one in self.match_expressions)
            and all(one.matches({"metadata.name": name}) for one in self.match_fields)
        )


class Term(Struct, frozen=True, rename="camel"):
    topology_key: str
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None

    def matches(self, pod: PodUsage, own_namespace: str) -> bool:
        """A `namespaceSelector` is taken to select them all."""
        is_near = self.namespace_selector is not None or pod.metadata.namespace in (self.namespaces or [own_namespace])
        return is_near and self.label_selector is not None and self.label_selector.matches(pod.metadata.labels)


class Toleration(Taint, frozen=True):
    operator: str = ""

    def tolerates(self, taint: Taint) -> bool:
        is_meant = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return is_meant and (self.operator == "Exists" or self.value == taint.value)


class _NodeSelector(Struct, frozen=True, rename={"terms": "nodeSelectorTerms"}):
    terms: tuple[Selector, ...] = ()


_REQUIRED = {"required": "requiredDuringSchedulingIgnoredDuringExecution"}


class _NodeAffinity(Struct, frozen=True, rename=_REQUIRED):
    required: _NodeSelector = _NodeSelector()


class _PodAffinity(Struct, frozen=True, rename=_REQUIRED):
    required: tuple[Term, ...] = ()


class _Affinity(Struct, frozen=True, rename="camel"):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _Gate(Struct, frozen=True):
    name: str


class _Spec(PodSpec, frozen=True, rename="camel"):
    scheduler_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()


class _Metadata(PodMetadata, frozen=True):
    annotations: dict[str, str] = {}


class _Condition(Struct, frozen=True):
    type: str = ""
    message: str = ""


class _Status(PodStatus, frozen=True):
    conditions: list[_Condition] | None = None


class Pod(PodUsage, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        terms = self.spec.affinity.node_affinity.required.terms
        is_allowed = not terms or any(term != Selector() and term.matches(labels, name) for term in terms)
        return is_allowed and self.spec.node_selector.items() <= labels.items()

    def verdict(self) -> str:
        """What its scheduler last said of it."""
        return next((one.message for one in self.status.conditions or () if one.type == "PodScheduled"), "")


def amounts(quantities: Mapping[str, str]) -> Counter[str]:
    """In thousandths, as the scheduler counts CPUs."""
    return Counter({name: _thousandths(text) for name, text in quantities.items()})


@cache
def _thousandths(quantity: str) -> int:
    number, unit = found.groups() if (found := _QUANTITY(quantity)) else ("0", "")
    return int(Decimal(number) * _UNITS[unit or " "] * 1000)


def requests(pod: PodUsage) -> Counter[str]:
    """What the scheduler sets aside for it. Init containers run one by one, beside the sidecars started before them."""
    running, starting = Counter[str](), Counter[str]()
    for one in pod.spec.init_containers or ():
        asked = amounts(one.resources.limits | one.resources.requests)
        starting |= running + asked
        if one.restart_policy == "Always":
            running += asked
    for one in pod.spec.containers or ():
        running += amounts(one.resources.limits | one.resources.requests)
    return (running | starting) + amounts({**(pod.spec.overhead or {}), "pods": "1"})
