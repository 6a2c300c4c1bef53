"""A fix's commands. Every fix is printed by `Script.commands`, so every fix keeps the same contract."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from reloader.kube.resources import Resource
from reloader.survey import shell


class Repair(Enum):
    """Every kind of script. tests/audit/test_contract.py needs a broken cluster for each."""

    COPY_CA = auto()
    PAIR_FROM_FILES = auto()
    NEW_PAIR = auto()
    EMPTY_SECRET = auto()
    RUN_ISSUER = auto()
    RESTART = auto()
    SCALE_UP = auto()
    OTHER_PORT = auto()
    OTHER_NAMESPACE = auto()
    NARROWER_SELECTOR = auto()
    REMOVE_OBJECT = auto()
    REMOVE_WEBHOOK = auto()
    END_CONVERSION = auto()
    #: One request as a dry run. It changes nothing, so it needs no second audit.
    TRIAL = auto()


@dataclass(frozen=True, kw_only=True)
class Script:
    """The fields run in this order. Nothing in the cluster changes before `lift`."""

    repair: Repair
    #: These check the user's variables.
    checks: tuple[str, ...] = ()
    #: By the name of its file, a `kubectl get` of what the steps replace.
    saves: Mapping[str, str] = field(default_factory=dict)
    #: These make or verify files beside the saved ones.
    prepare: tuple[str, ...] = ()
    #: These open the webhooks that could refuse the steps, and `undo` closes them again.
    lift: tuple[str, ...] = ()
    steps: tuple[str, ...]
    undo: tuple[str, ...] = ()
    #: The kinds of object that the steps write, or have a controller write.
    writes: frozenset[Resource] = frozenset()

    @cached_property
    def mark(self) -> str:
        """Two scripts have the same mark if they would do the same."""
        return shell.mark_of([*self.checks, *self._body])

    @property
    def _body(self) -> list[str]:
        return [
            *shell.saving(self.saves),
            *self.prepare,
            *shell.followed_by(self.undo, self.lift + self.steps),
        ]

    def commands(self, audit: str) -> tuple[str, ...]:
        """`audit` is the command that prints this script, as JSON, for as long as it is the right one."""
        guard = () if self.repair is Repair.TRIAL else shell.if_still_advised(audit, self.mark)
        return shell.subshell([*self.checks, *guard, *self._body])


@dataclass(frozen=True)
class Fix:
    text: str
    script: Script | None = None
