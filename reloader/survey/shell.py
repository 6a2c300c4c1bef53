"""Commands for a user to paste. Each reaches the cluster that was read, and its words stay words. Pure."""

import json
import shlex
from dataclasses import dataclass

from reloader.text import printable


class Raw(str):
    """Shell syntax of our own, which is not quoted."""


@dataclass(frozen=True)
class Shell:
    context: str | None = None
    kubeconfig: str | None = None

    def command(self, program: str, *words: str) -> str:
        context = "--kube-context" if program == "helm" else "--context"
        flags = {"--kubeconfig": self.kubeconfig, context: self.context}
        return joined(program, *words, *(f"{flag}={value}" for flag, value in flags.items() if value))

    def kubectl(self, *words: str, namespace: str | None = None) -> str:
        return self.command("kubectl", *(("-n", namespace) if namespace else ()), *words)


def joined(*words: str) -> str:
    return printable(" ".join(word if isinstance(word, Raw) else shlex.quote(word) for word in words))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
