"""A real Prometheus that finds the pods as docs/deploying.md says."""

import urllib3
import yaml

from tests.harness.controlplane import Daemon
from tests.harness.helm import documented_files
from tests.harness.pods import PATIENCE
from tests.harness.waiting import free_port


class Prometheus(Daemon):
    def __init__(self, program, folder, kubeconfig, rules):
        config = yaml.safe_load(documented_files()["prometheus.yml"])
        config["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(kubeconfig)
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config | {"rule_files": ["rules.yml"]}))
        (folder / "rules.yml").write_text(yaml.safe_dump(rules))
        self._address = f"127.0.0.1:{free_port()}"
        flags = (
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self._address}",
        )
        super().__init__([program, *flags], folder / "prometheus.log", cwd=folder)
        self.until(lambda: "ready to receive web requests" in self.output(), "it started", timeout=PATIENCE)

    def get(self, path, **fields):
        reply = urllib3.request("GET", f"http://{self._address}/api/v1/{path}", fields=fields, timeout=60)
        assert reply.status == 200, reply.data
        return reply.json()["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def finds(self, expression):
        return self.until(lambda: self.query(expression), f"it had {expression}", timeout=PATIENCE)
