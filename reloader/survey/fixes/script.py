"""Every fix is printed by `Script.commands`, so every fix keeps the same contract."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from reloader.kube.resources import Resource
from reloader.survey import shell


class Repair(Enum):
    """These are the kinds of script. tests/audit/test_contract.py needs a broken cluster for each."""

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
    #: A trial is one request as a dry run. It changes nothing, so it needs no second audit.
    TRIAL = auto()


@dataclass(frozen=True, kw_only=True)
class Script:
    """The fields run in this order. Nothing in the cluster changes before `fail_open`."""

    repair: Repair
    #: These check the user's variables.
    checks: tuple[str, ...] = ()
    #: Each of these saves what the steps replace, with `kubectl get`, to a file of that name.
    saves: Mapping[str, str] = field(default_factory=dict)
    #: These make or verify files beside the saved ones.
    prepare: tuple[str, ...] = ()
    #: These make the webhooks that could refuse the steps fail open, and `undo` makes them fail closed.
    fail_open: tuple[str, ...] = ()
    steps: tuple[str, ...]
    undo: tuple[str, ...] = ()
    #: The steps write these kinds of object, or have a controller write them.
    writes: frozenset[Resource] = frozenset()

    @cached_property
    def digest(self) -> str:
        """Two scripts have the same digest if they would do the same."""
        return shell.digest_of([*self.checks, *self._body])

    @property
    def _body(self) -> list[str]:
        return [
            *shell.saving(self.saves),
            *self.prepare,
            *shell.followed_by(self.undo, self.fail_open + self.steps),
        ]

    def commands(self, audit: str) -> tuple[str, ...]:
        """`audit` is the command that prints this script, as JSON, for as long as it is the right one."""
        guard = () if self.repair is Repair.TRIAL else shell.if_still_advised(audit, self.digest)
        return shell.subshell([*self.checks, *guard, *self._body])


@dataclass(frozen=True)
class Fix:
    text: str
    script: Script | None = None
