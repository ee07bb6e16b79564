"""Ethernet fabrics, from the switches that each node hears over LLDP. That gives one tier."""

from stages.discovery.providers.fabrics.lldp.bm import BareMetalProvider
from stages.discovery.providers.fabrics.lldp.k8s import KubernetesProvider
from stages.discovery.providers.fabrics.lldp.sim import SimProvider

__all__ = ["BareMetalProvider", "KubernetesProvider", "SimProvider"]
