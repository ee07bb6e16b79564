"""kubernetes-asyncio is imported in part."""

import subprocess
import sys

PROGRAM = """
import sys
from pipeline.clients.kubernetes.library import library

assert library().kube_config.KubeConfigLoader and library().in_cluster.InClusterConfigLoader
assert not hasattr(library().kube_config.ApiClient, "call_api")
from kubernetes_asyncio import client, config
assert client.CoreV1Api and config.kube_config.ApiClient is client.ApiClient
"""


def test_the_generated_api_is_left_out_and_a_plugin_can_still_import_it():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
