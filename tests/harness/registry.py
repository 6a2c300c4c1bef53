"""An OCI registry on loopback, with TLS. Its files outlast it, so it can run again in a node's network."""

import json
import socket
import ssl
from contextlib import contextmanager
from urllib.request import Request, urlopen

from tests.harness import certs, debian, images
from tests.harness.controlplane import Daemon
from tests.harness.waiting import free_port


class Registry:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self._program = debian.program("docker-registry")
        self.host = f"127.0.0.1:{self._port}"
        self.ca = certs.new_ca("registry CA")
        self.ca.issue("127.0.0.1").write(folder)
        #: For a client's SSL_CERT_FILE. pip reads that too, so it has the machine's CAs as well.
        self.trusted = folder / "trusted.pem"
        self.trusted.write_bytes(self.ca.pem + images.machine_cas().read_bytes())

    @contextmanager
    def running(self):
        """In the network of the calling thread."""
        tls = {"certificate": f"{self._folder}/tls.crt", "key": f"{self._folder}/tls.key"}
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{self._folder}/files"}},
            "http": {"addr": self.host, "tls": tls},
        }
        (path := self._folder / "config.yaml").write_text(json.dumps(config))
        with Daemon([self._program, "serve", path], self._folder / "registry.log") as daemon:
            daemon.until(self._listens, "it listened")
            yield self

    def index(self, repository, tag):
        url = f"https://{self.host}/v2/{repository}/manifests/{tag}"
        request = Request(url, headers={"Accept": "application/vnd.oci.image.index.v1+json"})
        with urlopen(request, context=ssl.create_default_context(cadata=self.ca.pem.decode())) as response:
            return json.load(response)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
