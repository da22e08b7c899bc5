"""The flags of training. They follow from a method's settings, and may come from a file."""

import tomllib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from cyclopts import App, ArgumentCollection, Group, Parameter
from cyclopts.config import Dict

from edgeevo.cli.output import Json
from edgeevo.core.errors import InputError
from edgeevo.methods.catalogue import method_named
from edgeevo.methods.learner import Method
from edgeevo.methods.presets import preset
from edgeevo.sim.loading import load_task
from edgeevo.sim.task import Task
from edgeevo.training.budget import Budget
from edgeevo.training.settings import check_settings, known_settings, read_settings

Token = Annotated[str, Parameter(allow_leading_hyphen=True)]
Limits = Annotated[Budget, Parameter(name="*", group=Group("When to stop", sort_key=1))]
Assignments = Annotated[tuple[str, ...], Parameter(name="--set", n_tokens=1)]


@dataclass(frozen=True)
class Options:
    task: str | None = None
    """A name from `edgeevo tasks`, plant.py[:name], or gym:[module:]Id."""
    _: KW_ONLY
    out: Path | None = None
    """The run folder. By default, a new one under runs/."""
    overwrite: bool = False
    """Replace a run that is already in that folder."""
    seed: int = 0
    """The same seed and settings give the same policy."""
    threads: int | None = None
    """By default, one for each core. For a Gymnasium task they are processes."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then play the episodes."""
    frame_skip: int | None = None
    """Hold each action for this many steps of the plant."""
    config: Path | None = None
    """A TOML file of these settings. Flags win over it."""
    preset: str | None = None
    """paper-mountain-car, paper-scheduling or few-episodes. Flags and files win over it."""
    assignments: Assignments = ()
    """NAME=VALUE for a parameter of the task. Repeat it for more."""
    json: Json = False


Chosen = TypeVar("Chosen", bound=Options)


class Request(NamedTuple):
    task: Task
    method: Method
    budget: Budget


def parse(
    tokens: Sequence[str], command: str, method: str, kind: type[Chosen]
) -> tuple[Chosen, Request] | None:
    """None if the tokens asked for help, which has then been printed."""
    settings = method_named(method)
    parameters: dict[str, Any] = {}

    def add_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
        for token in arguments["--config"].tokens:
            path = Path(token.value)
            values = check_settings(read_settings(path), settings, path)
            parameters.update(values.pop("parameters", {}))
            values.pop("method", None)
            Dict(_as_flags(values), source=str(path))(app, commands, arguments)
        for token in arguments["--preset"].tokens:
            values = preset(token.value, settings)
            Dict(_as_flags(values), source=token.value)(app, commands, arguments)

    def collect(options: Chosen, budget: Budget, chosen: Method) -> tuple[Chosen, Request]:
        if options.task is None:
            raise InputError(f"Name a task: edgeevo {command} TASK. `edgeevo tasks` lists some.")
        task = load_task(options.task)
        for name in (parameters.keys() - task.parameters.keys()) & known_settings(settings).keys():
            raise InputError(f"{options.config}: the setting {name!r} goes above [parameters].")
        task = assign(task.with_parameters(**parameters), options.assignments, options.frame_skip)
        return options, Request(task, chosen, budget)

    own = Group(f"Settings of {method}", sort_key=2)
    flags = Parameter(name="*", group=own, negative=None, consume_multiple=True)  # --hidden 64 64
    collect.__annotations__ = {
        "options": Annotated[kind, Parameter(name="*", group=Group("Options", sort_key=0))],
        "budget": Limits,
        "chosen": Annotated[settings, flags],
    }
    collect.__defaults__ = kind(), Budget(), settings()
    app = App(
        name="edgeevo",
        usage=f"Usage: edgeevo {command} TASK [OPTIONS]",
        help=settings.__doc__,
        default_command=collect,
        default_parameter=Parameter(negative=()),
        config=add_file,
        version_flags=[],
        result_action="return_value",
    )
    return app(tokens, exit_on_error=False, print_error=False)  # type: ignore[no-any-return]


def _as_flags(settings: dict[str, Any]) -> dict[str, Any]:
    return {name.strip("_").replace("_", "-"): value for name, value in settings.items()}


def stem_of(task: Task) -> str:
    """The start of a folder's name for runs on this task."""
    return Path(task.source.rpartition(".py:")[0] or task.source).name.replace(":", "-")


def assign(task: Task, assignments: Sequence[str], frame_skip: int | None = None) -> Task:
    """The task as --set and --frame-skip change it."""
    changes = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        try:
            changes[name.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise InputError(
                f"--set {assignment} needs the form mass=1.5, or mix=[1,2] for several numbers."
            ) from None
    task = task.with_parameters(**changes)
    return task if frame_skip is None else task.with_frame_skip(frame_skip)
