"""Write commands for a user to paste. Each names the cluster that was read, and quotes its words."""

import hashlib
import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from reloader.text import printable

_SIGNALS = "HUP INT PIPE TERM"


class Raw(str):
    """This text is shell syntax of our own, and is not quoted."""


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

    def on_secret(self, secret: str, verb: str, *words: str) -> str:
        namespace, _, name = secret.partition("/")
        return self.kubectl(verb, f"secret/{name}", *words, namespace=namespace)


def joined(*words: str) -> str:
    return printable(" ".join(word if isinstance(word, Raw) else shlex.quote(word) for word in words))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def jsonpath(key: str) -> str:
    """Return the output format that prints one key of a Secret or a ConfigMap."""
    return "jsonpath={.data." + key.replace(".", r"\.") + "}"


def subshell(lines: Iterable[str]) -> tuple[str, ...]:
    """Wrap lines so that the shell reads them all before it runs any, and stops at the first failure.

    A script has no comment, and `!` only in single quotes, since an interactive shell would misread both.
    """
    return "(", "  set -eo pipefail", *(f"  {line}" for line in lines), ")"


def stop(words: str) -> str:
    return f"{joined('echo', words)} >&2; exit 1"


def requiring(*variables: str) -> str:
    return ": " + " ".join(f'"${{{name}:?}}"' for name in variables)


def digest_of(lines: Iterable[str]) -> str:
    return "fix-" + hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def if_still_advised(command: str, digest: str) -> tuple[str, ...]:
    """These lines stop a script, unless the command that printed the script would do so again."""
    outdated = stop("Nothing was changed. Print this again.")
    return f"now=$({command} || true)", f"[[ $now = *{digest}* ]] || {{ {outdated}; }}"


def saving(reads: Mapping[str, str]) -> Iterator[str]:
    """Save each `kubectl get` to a file of its name, in a new folder that only its owner can read."""
    if reads:
        yield 'saved=$(mktemp -d reloader-saved.XXXXXX); echo "Saving to $saved"'
    for name, read in reads.items():
        yield f'{read} -o yaml > "$saved/{name}.yaml"'


def followed_by(undo: Sequence[str], lines: Iterable[str]) -> Iterator[str]:
    """Run `undo` however the lines end. A command of it that fails is tried again, and at last shown.

    The lines get a subshell of their own, since zsh can skip an EXIT trap when `set -e` ends a function.
    """
    if not undo:
        yield from lines
        return
    tries = 'for pause in 1 5 20; do "$@" && return 0; sleep $pause; done'
    yield f'insist() {{ {tries}; echo "RUN THIS AGAIN: $*" >&2; }}'
    yield "undo() {"
    yield f"  trap '' {_SIGNALS}"
    yield from (f"  insist {command}" for command in undo)
    yield "}"
    yield f"set +e; trap undo EXIT; trap 'exit 1' {_SIGNALS}"
    yield from subshell(lines)
