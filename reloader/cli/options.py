"""How options are declared and read, and the ones that every role has."""

import gc
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from reloader.durations import parse_interval
from reloader.errors import ConfigError
from reloader.kube.resources import is_label_value, is_namespace, is_object_name
from reloader.runtime import logs
from reloader.runtime.settings import Address
from reloader.spelling import nearest
from reloader.system import own_version, require_posix
from reloader.text import printable

log = logging.getLogger(__name__)

PREFIX = "RELOADER_"
# Kubernetes injects these for a Service whose name starts with "reloader".
_SERVICE_LINK = re.compile(r"_PORT|_SERVICE_HOST$")
# The kubelet leaves such a reference as it is, unless its variable is defined earlier in the container.
_UNEXPANDED = re.compile(r"\$\([A-Z_][A-Z0-9_]*\)")

_T = TypeVar("_T")
_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Option(click.Option):
    def get_error_hint(self, ctx: click.Context | None) -> str:
        """Name the variable too, since most people set that. click does so itself only from 8.2 on."""
        return f"{' / '.join(map(repr, self.opts))} (env var: {self.envvar!r})"


class PosixCommand(click.Command):
    """A command that cannot run on Windows. It says so before it reads its options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with refusing():
            require_posix(f"`reloader {self.name}`")
        return super().parse_args(ctx, args)


@contextmanager
def refusing() -> Iterator[None]:
    """End the command with status 2 on a ConfigError that is raised before the log is set up."""
    try:
        yield
    except ConfigError as error:
        raise click.UsageError(str(error)) from None


def tidy_variables() -> None:
    """Strip the white space that templates leave around values. To click, an empty variable is unset."""
    for name, value in list(os.environ.items()):
        if name.startswith(PREFIX):
            os.environ[name] = value.strip()


class _Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, parse: Callable[[str], object], name: str) -> None:
        self._parse = parse
        self.name = name

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        if not isinstance(value, str):
            return value
        if found := _UNEXPANDED.search(value):
            self.fail(f"{found[0]} was not expanded; define it earlier in the container's env", param, ctx)
        try:
            return self._parse(value.strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)


def option(
    flag: str,
    help: str,
    parse: Callable[[str], object] | None = None,
    metavar: str = "TEXT",
    aliases: tuple[str, ...] = (),
    **attributes: Any,
) -> Callable[[_Command], _Command]:
    """Declare an option that is also a variable. For a bad value `parse` raises ValueError, with a remedy."""
    if parse:
        attributes |= {"type": _Parsed(parse, metavar), "metavar": metavar}
    variable = PREFIX + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        *aliases,
        flag,
        cls=_Option,
        envvar=variable,
        show_envvar=True,
        show_default=True,
        help=help,
        **attributes,
    )


def split_items(text: str) -> list[str]:
    """Split a list at its commas and line ends."""
    return [item.strip() for item in re.split("[,\n]", text) if item.strip()]


def list_option(
    flag: str, help: str, parse: Callable[[str], object], metavar: str
) -> Callable[[_Command], _Command]:
    """Declare a comma-separated option. Its value is a tuple, which is empty if the option is unset."""

    def parse_items(text: str) -> tuple[object, ...]:
        return tuple(dict.fromkeys(map(parse, split_items(text))))

    return option(flag, help, parse_items, metavar, callback=lambda _context, _option, items: items or ())


def options(*declarations: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """Combine several options into one decorator, in the order given."""

    def declare(command: _Command) -> _Command:
        for declaration in reversed(declarations):
            command = declaration(command)
        return command

    return declare


def examples(*lines: str) -> str:
    """Make a command's `epilog`. The backspace keeps click from wrapping the lines."""
    return "\n".join(["\b", "Examples:" if len(lines) > 1 else "Example:", *(f"  {line}" for line in lines)])


def positive_duration(text: str) -> timedelta:
    if (duration := parse_interval(text)) < timedelta(milliseconds=10):
        raise ValueError(f"{text!r} is too short; the least is 10ms")
    return duration


def path(text: str) -> Path:
    """No shell reads a container's variables, so quotes and `$` would end up in the name of a folder."""
    if text.startswith(("'", '"')):
        raise ValueError(f"{text!r} starts with a quote; write the path without quotes")
    if re.search(r"(^|/)\$\w|\$[({]", text):
        raise ValueError(f"{text!r} holds a variable that nothing expands; write the path in full")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"the home directory in {text!r} is unknown; write the path in full") from None


def file_mode(text: str) -> int:
    digits = re.fullmatch(r"(?:0o|0)?([4-7][04-7][04-7])", text.lower())
    if not digits:
        raise ValueError(
            f"{text!r} is not a mode for a key; write it in octal, like 0640, 0440 or 0600 "
            "(and quote it in YAML, which turns 0640 into 416)"
        )
    return int(digits[1], 8)


def one_of(*words: _T) -> Callable[[str], _T]:
    def parse(text: str) -> _T:
        for word in words:
            if text.lower() == word:
                return word
        raise ValueError(f"{text!r} is not one of {', '.join(map(str, words))}")

    return parse


def _checked(is_valid: Callable[[str], bool], rule: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not is_valid(text):
            raise ValueError(f"{text!r} is not {rule}")
        return text

    return parse


object_name = _checked(is_object_name, "an object's name; use lower-case letters, digits, '-' and '.'")
namespace_name = _checked(is_namespace, "a namespace; use lower-case letters, digits and '-'")
label_value = _checked(is_label_value, "a label value; use up to 63 letters, digits, '-', '_' and '.'")


def unqualified(parse: Callable[[str], str]) -> Callable[[str], str]:
    """Wrap a parser so that it explains the mistake in `NAMESPACE/NAME`, or in kubectl's `KIND/NAME`."""

    def parse_name(text: str) -> str:
        prefix, _, name = text.partition("/")
        if is_namespace(prefix) and is_object_name(name):
            if prefix in ("secret", "secrets", "configmap", "configmaps", "cm"):
                raise ValueError(f"{text!r} starts with a kind; write {name}")
            raise ValueError(f"{text!r} has a namespace; write {name}, and set {PREFIX}NAMESPACE={prefix}")
        return parse(text)

    return parse_name


def address_or_off(text: str) -> Address | None:
    return None if text.lower() in ("off", "false", "no", "none") else Address.parse(text)


def _log_level(text: str) -> str:
    return one_of("debug", "info", "warning", "error")("warning" if text.lower() == "warn" else text)


log_options = options(
    option(
        "--log-level", "The log level is debug, info, warning or error.", _log_level, "LEVEL", default="info"
    ),
    option(
        "--log-format",
        "Log as text or json. Off a terminal, the commands that run in pods default to json.",
        one_of("text", "json"),
        "FORMAT",
    ),
)

_namespace_option = partial(
    option,
    "--namespace",
    "Work in this namespace, and not the pod's or the kubeconfig context's.",
    namespace_name,
    "NAME",
)

#: Pass these to `default_loader`. They have no variable: KUBECONFIG is one already, and a forgotten one would
#: choose the wrong cluster.
cluster_options = options(
    click.option("--context", metavar="NAME", help="Use this kubeconfig context, and not the current one."),
    click.option(
        "--kubeconfig", metavar="FILE", help="Use this kubeconfig, and not KUBECONFIG or the pod's account."
    ),
)

#: kubectl's flags, for the commands that people run from a laptop.
kubectl_options = options(_namespace_option(aliases=("-n",)), cluster_options)

#: What `role_options` has besides the namespace, for a command that takes `kubectl_options`.
process_options = options(
    option("--sync-period", "List everything again this often.", positive_duration, "DURATION", default="5m"),
    option(
        "--metrics-address",
        "Serve /metrics, /healthz, /readyz and /status here, or nowhere if it is off.",
        address_or_off,
        "ADDRESS",
        default=":9444",
    ),
    log_options,
)

#: The fields of `RoleSettings` that have a variable, and the log options.
role_options = options(_namespace_option(), process_options)


def launch(
    role: Callable[[], Awaitable[int | None]], log_level: str, log_format: str | None, *, daemon: bool = False
) -> NoReturn:
    """Set up logs, run the role until it ends or is told to stop, and exit."""
    from reloader.runtime.process import run_process

    if daemon:
        with refusing():
            require_posix("a role that keeps running")
    logs.configure(log_level, log_format)
    context = click.get_current_context()
    if daemon:
        log.info("webhook-cert-reloader %s starts `%s`", own_version(), context.info_name)
    for warning in unknown_variables(context):
        log.warning("%s", warning)
    gc.freeze()  # No later collection, nor the one at exit, need walk the modules again.
    gc.enable()
    context.exit(run_process(role, daemon=daemon))


def variables(command: click.Command) -> set[str]:
    return {each.envvar for each in command.params if isinstance(each.envvar, str)}


def unknown_variables(context: click.Context) -> Iterator[str]:
    """Say of each variable that looks like ours, and is not, which one may be meant."""
    ours = variables(context.command)
    unknown = {
        name for name in os.environ if name.upper().startswith(PREFIX) and not _SERVICE_LINK.search(name)
    } - ours
    group = context.find_root().command
    if unknown and isinstance(group, click.Group):  # Another role's variable is no mistake.
        commands = (group.get_command(context, name) for name in group.list_commands(context))
        unknown = unknown.difference(*(variables(command) for command in commands if command))
    for name in sorted(unknown):
        bare = [each.removeprefix(PREFIX) for each in ours]
        meant = nearest(name.upper().removeprefix(PREFIX), bare)
        hint = f"the nearest is {PREFIX}{meant}" if meant else "--help lists the settings"
        yield f"{printable(name)} is not a setting, and is ignored; {hint}"
