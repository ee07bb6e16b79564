"""Renders and installs the chart with the real helm, and runs its containers' commands on this machine."""

import os
import subprocess

import yaml

from tests.rig.control_plane import program
from tests.support.program import ROOT, eventually

CHART = ROOT / "config/helm/topocast"
NAMESPACE = "topograph"


class HelmError(Exception):
    pass


def helm(*arguments, values=()):
    """`values` are the names of example files, and at most one dict."""
    inline = next((yaml.safe_dump(given) for given in values if isinstance(given, dict)), "")
    files = [f"--values={'-' if isinstance(given, dict) else CHART / 'examples' / given}" for given in values]
    command = [program("helm"), *map(str, arguments), *files]
    # It ends at once, and collecting its garbage would take a third of its time.
    env = os.environ | {"GOGC": "off"}
    done = subprocess.run(command, input=inline, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


class Release:
    def __init__(self, manifest):
        self.objects = list(filter(None, yaml.load_all(manifest, yaml.CSafeLoader)))

    @classmethod
    def render(cls, *values, name="topocast", version="1.34.0"):
        """Without the validation hook's copies of the config, unless the values ask for the hook."""
        options = ["--namespace", NAMESPACE, "--kube-version", version]
        if not any(isinstance(given, dict) and "hook" in given.get("validation", {}) for given in values):
            options.append("--set=validation.hook=false")
        return cls(helm("template", name, CHART, *options, values=values))

    @classmethod
    def install(cls, *values, name="topocast"):
        """Into the cluster that $KUBECONFIG names. No pod runs there, so Helm would wait for a hook for ever."""
        options = ["--namespace", NAMESPACE, "--create-namespace", "--no-hooks"]
        helm("upgrade", "--install", name, CHART, *options, values=values)
        return cls(helm("get", "manifest", name, "--namespace", NAMESPACE))

    def all(self, kind):
        return [manifest for manifest in self.objects if manifest["kind"] == kind]

    def one(self, kind):
        (only,) = self.all(kind)
        return only

    def pod(self, kind="Deployment"):
        return self.one(kind)["spec"]["template"]

    def container(self, kind="Deployment"):
        return self.pod(kind)["spec"]["containers"][0]

    def env(self, kind="Deployment"):
        """The variables that have a fixed value."""
        return {entry["name"]: entry["value"] for entry in self.container(kind)["env"] if "value" in entry}

    def config(self, kind="Deployment"):
        """The file that the container's `-c` names, found through its mounts."""
        container = self.container(kind)
        folder, _, key = container["args"][container["args"].index("-c") + 1].rpartition("/")
        (mount,) = [mount for mount in container["volumeMounts"] if mount["mountPath"] == folder]
        (volume,) = [volume for volume in self.pod(kind)["spec"]["volumes"] if volume["name"] == mount["name"]]
        (data,) = [m["data"] for m in self.all("ConfigMap") if m["metadata"]["name"] == volume["configMap"]["name"]]
        return yaml.safe_load(data[key])

    def grants(self, kind="Deployment"):
        """What its account may do: `verb resource[/name]`, then `in NAMESPACE` unless that holds everywhere."""
        account = self.pod(kind)["spec"]["serviceAccountName"]
        bindings = self.all("RoleBinding") + self.all("ClusterRoleBinding")
        bound = {binding["roleRef"]["name"] for binding in bindings if binding["subjects"][0]["name"] == account}
        return {
            f"{verb} {resource}{name and f'/{name}'}"
            + (f" in {role['metadata']['namespace']}" if role["kind"] == "Role" else "")
            for role in self.all("Role") + self.all("ClusterRole")
            if role["metadata"]["name"] in bound
            for rule in role["rules"]
            for verb in rule["verbs"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
        }

    def identity(self, cluster, kind="Deployment", pod=None):
        """The user that the container would be, and its environment with that user's token."""
        user, kubeconfig = cluster.service_account(self.pod(kind)["spec"]["serviceAccountName"], NAMESPACE, pod=pod)
        # The API server learns of a new role a moment after storing it.
        eventually(lambda: cluster.allowed(user, "list" if kind == "Deployment" else "patch", "nodes"))
        return user, self.env(kind) | {"KUBECONFIG": str(kubeconfig)}
