"""A Kubernetes label selector as a parameter."""

from collections.abc import Mapping
from typing import Literal

from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.errors import InputError
from pipeline.formats.params import Params


class Requirement(Params, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_label_key(self.key, "key")
        for value in self.values:
            check_labels({self.key: value}, "values")
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise InputError(f"the operator {self.operator} {'takes no' if self.values else 'needs'} values")

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def text(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


class LabelSelector(Params, frozen=True):
    """An empty one matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        check_labels(self.match_labels, "matchLabels")

    @property
    def empty(self) -> bool:
        return not self.match_labels and not self.match_expressions

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)

    def text(self) -> str:
        """As the API server and kubectl take it."""
        equal = (f"{key}={value}" for key, value in self.match_labels.items())
        return ",".join(sorted([*equal, *(requirement.text() for requirement in self.match_expressions)]))
