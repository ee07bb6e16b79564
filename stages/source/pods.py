"""Pods that become Ready, stop being so, or go away."""

from collections.abc import Callable

from pipeline.clients.kubernetes.names import check_namespace
from pipeline.clients.kubernetes.pods import KubePod, pod_cache
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.runtime.components import Source


class PodsParams(Params, frozen=True):
    pod_selector: LabelSelector = LabelSelector()
    # Empty means all.
    namespace: str = ""

    def __post_init__(self) -> None:
        if self.namespace:
            check_namespace(self.namespace, "namespace")
        elif self.pod_selector.empty:
            raise InputError("podSelector needs matchLabels or matchExpressions, or every pod would start a discovery")


class PodsSource(Source[PodsParams]):
    uses_kubernetes = True

    async def watch(self, notify: Callable[[str], None]) -> None:
        def changed(old: KubePod | None, new: KubePod | None) -> None:
            if old and (not new or new.uid != old.uid):
                notify(f"pod {old.namespace}/{old.name} went")
            elif new and new.ready != bool(old and old.ready):
                notify(f"pod {new.namespace}/{new.name} is {'ready' if new.ready else 'not ready'}")

        cache = await pod_cache(self.context.clients, self.params.namespace, self.params.pod_selector)
        await cache.follow(changed)
