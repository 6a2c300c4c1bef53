"""The real programs that the tests run, installed from conda-forge into a cache folder on first use."""

import asyncio
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

KUBERNETES = "1.34.3"
#: `make test K8S=1.25.3` chooses another control plane. kubectl stays the newest.
SERVER = os.environ.get("K8S") or KUBERNETES
PACKAGES = {
    "cosign": "cosign=3.0.4",
    "etcd": "etcd=3.4.16",
    "helm": "kubernetes-helm=4.2.0",
    "helm3": "kubernetes-helm=3.19.0",
    "kubectl": f"kubernetes-client={KUBERNETES}",
    "nginx": "nginx=1.30.0",
    "prometheus": "prometheus=2.34.0",
    "syft": "syft=1.44.0",
    "zsh": "zsh=5.9",
} | dict.fromkeys(
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"],
    f"kubernetes-server={SERVER}",
)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "webhook-cert-reloader"


@cache
def tool(name):
    """The path of a program: from KUBEBUILDER_ASSETS if it is there and K8S is unset, else from the cache."""
    assets = None if os.environ.get("K8S") else os.environ.get("KUBEBUILDER_ASSETS")
    if assets and Path(assets, name).exists():
        return str(Path(assets, name))
    prefix = CACHE / PACKAGES[name].replace("=", "-")
    prefix.mkdir(parents=True, exist_ok=True)
    with (CACHE / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".installed").exists():
            with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                thread.submit(asyncio.run, _install(PACKAGES[name], prefix)).result()
            (prefix / ".installed").touch()
    return str(prefix / "bin" / name.removesuffix("3"))


async def _install(spec, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":  # For the Makefile: a PATH with the programs that are named.
    print(os.pathsep.join(str(Path(tool(name)).parent) for name in sys.argv[1:]))
