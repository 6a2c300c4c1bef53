"""A one-node cluster that runs real pods, inside namespaces of its own.

It has no DNS, no kube-proxy and no cgroups. Pods reach the API server at its Service address, the API server
reaches a webhook at its endpoints, and a test reaches both from within `Node.network()`.
"""

import ctypes
import json
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness import certs, debian, images
from tests.harness.cluster import Cluster
from tests.harness.controlplane import Daemon
from tests.harness.tools import tool

#: The first Service address, which pods take for the API server's. It is the node's too.
ADDRESS = "10.96.0.1"
STARTUP = 180
_CLONE_NEWNET = 0x40000000
_KUBERNETES = "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"


class Sandbox:
    """User, mount, network and PID namespaces. All that runs in them ends when they close, or when we die.

    Root in a user namespace cannot change the machine's kernel settings, as a kubelet otherwise does.
    """

    def __init__(self, path):
        self._environment = {"PATH": path}
        namespaces = "--user", "--mount", "--net", "--pid", "--fork", "--mount-proc"
        # The shell is the first process: it reaps orphans, and ends when its input closes.
        self._holder = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", "echo; cat; exit"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
        )
        assert self._holder.stdout.readline(), "cannot make namespaces; in a container, it must be privileged"
        self.proc = Path("/proc", str(self._holder.pid))
        for ids in ("uid_map", "gid_map"):
            (self.proc / ids).write_text("0 0 65536")
        self._enter = [
            *("nsenter", f"--target={self._holder.pid}", "--user", "--mount", "--net"),
            f"--pid={self.proc}/ns/pid_for_children",
        ]

    def run(self, *command):
        return debian.run(*self._enter, *command, env=self._environment)

    def start(self, command, log):
        return Daemon([*self._enter, *command], log, env=self._environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=STARTUP)


class Node:
    def __init__(self, folder, sandbox, stack):
        self.folder, self.sandbox, self._stack = folder, sandbox, stack
        self._write_credentials()
        self.cluster = Cluster(folder, 443)
        self.kubeconfig = self.cluster.write_kubeconfig(folder / "kubeconfig")

    @contextmanager
    def network(self):
        """Move this thread, and the threads and processes that it starts, to the cluster's network."""
        with Path("/proc/thread-self/ns/net").open() as ours, (self.sandbox.proc / "ns/net").open() as its:
            _join_network(its)
            try:
                yield self
            finally:
                _join_network(ours)

    def trust_registry(self, host, ca_pem):
        self._write(f"registries/{host}/ca.crt", ca_pem.decode())
        self._write(f"registries/{host}/hosts.toml", f'[host."https://{host}"]\nca = "ca.crt"\n')

    def boot(self, archives):
        self._isolate()
        with self.network():
            server = self._start_api_server()
            self._start_containerd(archives)
            server.until(self.cluster.is_ready, "the API server was ready", timeout=STARTUP)
            self._start_controllers()
            self._start_kubelet().until(self._takes_pods, "the node was ready", timeout=STARTUP)

    def _start(self, program, *flags):
        daemon = self.sandbox.start([program, *flags], self.folder / f"{Path(program).name}.log")
        return self._stack.enter_context(daemon)

    def _write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name

    def _write_credentials(self):
        ca = certs.new_ca("cluster CA")
        ca.write(self.folder, "ca")
        ca.issue("127.0.0.1", ADDRESS).write(self.folder, "server")
        for name in ("client-ca", "accounts"):
            certs.new_ca(name).write(self.folder, name)
        self._write("tokens.csv", f"{secrets.token_hex(16)},admin,admin,system:masters\n")

    def _isolate(self):
        run = self.sandbox.run
        run("mount", "--make-rshared", "/")
        for path in ("/run", "/var/lib", "/var/log"):
            run("mount", "-t", "tmpfs", "tmpfs", path)
        # The machine's cgroups are not ours to change.
        for _, path, kind, *_ in map(str.split, run("cat", "/proc/mounts").splitlines()):
            if kind.startswith("cgroup"):
                run("mount", "-o", "remount,bind,ro", path)
        run("ip", "link", "set", "lo", "up")
        run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")

    def _start_api_server(self):
        self._start(tool("etcd"), "--data-dir=/var/lib/etcd")
        folder = self.folder
        return self._start(
            tool("kube-apiserver"),
            "--etcd-servers=http://127.0.0.1:2379",
            "--secure-port=443",
            f"--advertise-address={ADDRESS}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--enable-aggregator-routing",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=RBAC",
            f"--token-auth-file={folder}/tokens.csv",
            f"--tls-cert-file={folder}/server.crt",
            f"--tls-private-key-file={folder}/server.key",
            f"--service-account-key-file={folder}/accounts.crt",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
        )

    def _start_controllers(self):
        alone = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self._start(tool("kube-scheduler"), *alone)
        self._start(
            tool("kube-controller-manager"),
            *alone,
            f"--root-ca-file={self.folder}/ca.crt",
            "--flex-volume-plugin-dir=/var/lib/flex",
        )

    def _start_containerd(self, archives):
        addresses = {"type": "host-local", "subnet": "10.244.0.0/24"}
        bridge = {"type": "bridge", "isDefaultGateway": True, "ipam": addresses}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        self._write("cni/pods.conflist", json.dumps(network))
        snapshotter = self._snapshotter()
        config = f"""
            version = 2
            root = "{self.folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.PAUSE}"
            containerd.snapshotter = "{snapshotter}"
            cni.bin_dir = "{debian.unpacked("containernetworking-plugins")}/usr/lib/cni"
            cni.conf_dir = "{self.folder}/cni"
            registry.config_path = "{self.folder}/registries"
            # What root in a user namespace may not do.
            disable_apparmor = true
            disable_cgroup = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
        """
        daemon = self._start("containerd", f"--config={self._write('containerd.toml', config)}")
        daemon.until(lambda: "successfully booted" in daemon.output(), "it booted", timeout=STARTUP)
        for archive in archives:
            self.sandbox.run("ctr", "-n", "k8s.io", "images", "import", "--snapshotter", snapshotter, archive)

    def _snapshotter(self):
        """`native` works on any file system, but copies the whole image for each container."""
        layers = {name: self.folder / name for name in ("lowerdir", "upperdir", "workdir")}
        for path in layers.values():
            path.mkdir()
        options = ",".join(["userxattr", *(f"{name}={path}" for name, path in layers.items())])
        trial = 'mount -t overlay -o "$1" overlay "$2" && echo overlayfs || echo native'
        return self.sandbox.run("sh", "-c", trial, "sh", options, layers["lowerdir"]).strip()

    def _start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "volumePluginDir": "/var/lib/flex",
            "resolvConf": "",
            "makeIPTablesUtilChains": False,
            # Nothing outside the sandbox can reach it.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            # It manages none of the machine's resources, and minds none of their state.
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "evictionHard": {},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
        }
        return self._start(
            tool("kubelet"),
            f"--config={self._write('kubelet.json', json.dumps(config))}",
            f"--kubeconfig={self.kubeconfig}",
            "--hostname-override=node",
            f"--node-ip={ADDRESS}",
        )

    def _takes_pods(self):
        """A new node is tainted until the controller manager has seen it ready."""
        node = self.cluster.get("/api/v1/nodes/node")
        return node and not node["spec"].get("taints")


@contextmanager
def single_node(*archives):
    """A running node that has these images. All is fetched first, since the sandbox has no way out."""
    debian.install("iproute2", "libseccomp2", "mount", "util-linux")
    debian.unpacked("containernetworking-plugins")
    runtime = [str(debian.program(name).parent) for name in ("containerd", "runc")]
    for name in (*_KUBERNETES, "kubectl", "helm"):
        tool(name)
    archives = images.pause(), *archives
    with (
        tempfile.TemporaryDirectory(prefix="node-") as folder,
        ExitStack() as daemons,
        Sandbox(":".join([*runtime, debian.SYSTEM_PATH])) as sandbox,
    ):
        node = Node(Path(folder), sandbox, daemons)
        node.boot(archives)
        yield node


def _join_network(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):  # `os.setns` needs 3.12.
        raise OSError(ctypes.get_errno(), "cannot join a network namespace")
