"""The processes of a real Kubernetes control plane, on loopback: etcd, kube-apiserver and kube-scheduler."""

import json
import secrets
import shutil
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path
from urllib.request import urlopen

from tests.rig.processes import Daemon, dismiss, on_exit
from tests.rig.provision import CACHE, ORIGINAL_ENVIRONMENT, exclusively, fetch, unavailable
from tests.support.program import free_port

PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm", "etcd"]
SCHEDULER = "system:kube-scheduler"
USER_GROUP = "rig-users"
USERS = [f"user-{number}" for number in range(1000)]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "None", "users": ["admin", SCHEDULER], "verbs": ["get", "list", "watch"]},
        {"level": "Metadata"},
    ],
}


def program(name):
    """The path of etcd, helm or a kube-* program. Fetches them all if it must."""
    prefix, path = CACHE / "kubernetes", ORIGINAL_ENVIRONMENT.get("PATH")
    with exclusively("kubernetes"):
        if found := shutil.which(name, path=prefix / "bin") or shutil.which(name, path=path):
            return found
        options = ["--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", *PACKAGES]
        for installer in filter(None, (shutil.which(tool, path=path) for tool in ("micromamba", "mamba", "conda"))):
            done = fetch(installer, "install" if (prefix / "conda-meta").exists() else "create", *options)
            if found := shutil.which(name, path=prefix / "bin"):
                return found
            print(done.stderr[-2000:])
    return unavailable(name, "put it on PATH, or install micromamba and the tests will fetch it from conda-forge")


class ControlPlane:
    def __init__(self):
        self._etcd, self._apiserver = program("etcd"), program("kube-apiserver")
        if not shutil.which("openssl"):
            unavailable("openssl", "install it")
        self.folder = Path(tempfile.mkdtemp(prefix="topocast-cluster-"))
        self._sweeper = on_exit("sh", "-c", 'sleep 1; rm -rf "$0"', self.folder)
        self.certificate, self.key = self.folder / "tls.crt", self.folder / "tls.key"
        self.audit_log = self.folder / "audit.log"
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", SCHEDULER, *USERS)}
        self.daemons, self.port, self._etcd_url = {}, 0, ""
        self._write_files()

    def _write_files(self):
        for command in (
            "ecparam -name prime256v1 -genkey -noout -out accounts.key",
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=rig"
            " -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
            " -keyout tls.key -out tls.crt",
        ):
            self._openssl(command)
        groups = {"admin": "system:masters", SCHEDULER: "schedulers"}
        rows = [f"{token},{user},{user},{groups.get(user, USER_GROUP)}\n" for user, token in self.tokens.items()]
        (self.folder / "tokens.csv").write_text("".join(rows))
        (self.folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))

    def client_certificate(self, user):
        """A certificate and its key, as PEM, that the API server takes for one of `USERS`."""
        for command in (
            f"req -newkey rsa:2048 -nodes -subj /CN={user}/O={USER_GROUP} -keyout user.key -out user.csr",
            "x509 -req -in user.csr -CA tls.crt -CAkey tls.key -set_serial 2 -days 1 -out user.crt",
        ):
            self._openssl(command)
        return (self.folder / "user.crt").read_bytes(), (self.folder / "user.key").read_bytes()

    def _openssl(self, command):
        subprocess.run(["openssl", *command.split()], cwd=self.folder, check=True, capture_output=True)

    def start_etcd(self):
        self._etcd_url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        options = f"""--data-dir etcd --unsafe-no-fsync --quota-backend-bytes 8000000000
            --listen-client-urls {self._etcd_url} --advertise-client-urls {self._etcd_url}
            --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"""
        self.daemons["etcd"] = Daemon([self._etcd, *options.split()], self.folder)

    def overwrite(self, key, value):
        """Write to etcd behind the API server's back, as a restore from a backup does."""
        body = {"key": b64encode(key.encode()).decode(), "value": b64encode(json.dumps(value).encode()).decode()}
        urlopen(f"{self._etcd_url}/v3/kv/put", json.dumps(body).encode(), timeout=60).close()

    def start_apiserver(self):
        self.port = self.port or free_port()
        options = f"""--etcd-servers {self._etcd_url} --secure-port {self.port} --permit-address-sharing
            --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
            --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --client-ca-file tls.crt
            --authorization-mode RBAC --service-account-issuer https://kubernetes.default.svc
            --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
            --service-cluster-ip-range 10.0.0.0/24 --disable-admission-plugins ServiceAccount,TaintNodesByCondition
            --allow-privileged --kubelet-preferred-address-types InternalIP
            --audit-policy-file audit.json --audit-log-path audit.log --audit-log-maxsize 100000"""
        self.daemons["apiserver"] = Daemon([self._apiserver, *options.split()], self.folder)

    def start_scheduler(self, kubeconfig):
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 1000, "burst": 1000},
            "leaderElection": {"leaderElect": False},
        }
        (self.folder / "scheduler.json").write_text(json.dumps(config))
        command = [program("kube-scheduler"), "--secure-port", "0", "--config", "scheduler.json"]
        self.daemons["scheduler"] = Daemon(command, self.folder)

    def stop(self, name):
        if daemon := self.daemons.pop(name, None):
            daemon.stop()

    def close(self):
        for name in list(self.daemons):
            self.stop(name)
        dismiss(self._sweeper)
        shutil.rmtree(self.folder, ignore_errors=True)
