"""Read Helm's record of a release, and write the commands that upgrade it on the same chart."""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from reloader.kube.resources import Object, secret_data
from reloader.survey.managers import helm_release
from reloader.survey.shell import Raw, Shell, compact, joined, stop
from reloader.survey.webhooks import Webhook

_LARGEST_RECORD = 64 * 1024 * 1024
_FLUX_RELEASE = "helm.toolkit.fluxcd.io/name"


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    #: These are the user's values in each deployed revision, newest first.
    history: Sequence[Object] = ()

    @property
    def values(self) -> Object:
        return self.history[0] if self.history else {}

    def check(self, shell: Shell, chart: str, name: str) -> Iterator[str]:
        """Stop unless `chart` is the chart called `name`, in the version that this release has installed.

        It sets `about` and `version` for `upgrade`.
        """
        yield f"about=$({shell.command('helm', 'get', 'metadata', self.name, '-n', self.namespace)})"
        yield """version=$(echo "$about" | sed -n 's/^VERSION: //p')"""
        yield f"""found=$(helm show chart {chart} --version "$version"; echo "$about")"""
        wrong = stop(
            f"Nothing was changed: this needs the chart {name}, in the version of release {self.name}."
        )
        lines = joined(f"CHART: {name}", f"name: {name}", Raw('"version: $version"'))
        yield f'for line in {lines}; do echo "$found" | grep -Fx "$line" > /dev/null || {{ {wrong}; }}; done'

    def upgrade(self, shell: Shell, chart: str, *words: str) -> str:
        return shell.command("helm", "upgrade", self.name, Raw(chart), "-n", self.namespace, *words, "--wait")


def release_of(webhooks: Sequence[Webhook]) -> Release | None:
    """Return the webhooks' Helm release, unless Flux manages it and would undo an upgrade by hand."""
    if any(_FLUX_RELEASE in webhook.labels for webhook in webhooks):
        return None
    found = next(filter(None, (helm_release(webhook.annotations) for webhook in webhooks)), None)
    return Release(*found) if found else None


def history_in(secrets: Sequence[Object]) -> list[Object]:
    """Read `Release.history` from the Secrets in which Helm keeps a release's revisions."""
    records = []
    for secret in secrets:
        packed = base64.b64decode(secret_data(secret)["release"])
        records.append(json.loads(zlib.decompressobj(wbits=31).decompress(packed, _LARGEST_RECORD)))
    deployed = (record for record in records if record["info"]["status"] in ("deployed", "superseded"))
    return [record.get("config") or {} for record in sorted(deployed, key=lambda one: -one["version"])]


def value_at(values: object, path: str) -> object:
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def setting(values: Mapping[str, object]) -> list[str]:
    return [word for path, value in values.items() for word in ("--set-json", f"{path}={compact(value)}")]
