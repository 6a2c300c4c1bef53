import ssl

from reloader.kube.client import connect
from reloader.kube.credentials import Credentials


async def test_a_cluster_with_its_own_ca_does_not_cost_the_systems(ca, monkeypatch):
    loads = []
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: loads.append("the system's CAs"))

    async def load():
        return Credentials("https://127.0.0.1:6443", ca=(ca.parsed,))

    async with connect(load):
        assert loads == []
