"""The flags of `train` and `run`, which depend on the method and may come from a file."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from cyclopts import App, ArgumentCollection, Group, Parameter
from cyclopts.config import Dict

from edgeevo.cli.common_options import TASK_HELP, Scheduler, Threads
from edgeevo.cli.output import Json
from edgeevo.cli.task_options import UNCHANGED, TaskChanges
from edgeevo.core.errors import InputError
from edgeevo.methods.base import Method
from edgeevo.methods.presets import preset
from edgeevo.methods.registry import method_named
from edgeevo.sim.imperfections import IDEAL
from edgeevo.sim.specifications import NOTHING_REQUIRED
from edgeevo.sim.task import Task
from edgeevo.training.budget import Budget
from edgeevo.training.config_file import TABLE_FIELDS, check_settings, known_settings, read_settings
from edgeevo.training.run_folder import new_folder

TABLES = "parameters", *TABLE_FIELDS

BudgetFlags = Annotated[Budget, Parameter(name="*", group=Group("When to stop", sort_key=1))]


@dataclass(frozen=True)
class TrainingOptions:
    """The flags that `train` and `run` share."""

    task: Annotated[str | None, Parameter(help=TASK_HELP)] = None
    _: KW_ONLY
    out: Path | None = None
    """The run folder. By default, a new one under runs/."""
    overwrite: bool = False
    """Replace a run that is already in that folder."""
    seed: int = 0
    """The random seed. The same seed and settings give the same policy."""
    threads: Threads = None
    scheduler: Scheduler = None
    config: Path | None = None
    """A TOML file of these settings. Flags override it."""
    preset: str | None = None
    """A named set of hyperparameters: paper-mountain-car, paper-scheduling, few-episodes, xor,
    double-pole or double-pole-no-velocity. Flags and --config override it."""
    fit: str | None = None
    """For NEAT, limit the networks to what fits this board from `edgeevo boards`."""
    max_flash: int | None = None
    """With --fit, the bytes of flash that the policy may add when built with --goal size."""
    changes: TaskChanges = UNCHANGED
    json: Json = False


CommandOptions = TypeVar("CommandOptions", bound=TrainingOptions)


class Request(NamedTuple):
    """The task, the method and the budget that a command's flags ask for."""

    task: Task
    method: Method
    budget: Budget


def parse_flags(
    tokens: Sequence[str], command: str, method: str, kind: type[CommandOptions], about: str = ""
) -> tuple[CommandOptions, Request] | None:
    """Parse a command's tokens as `kind` and the method's settings.

    Return None if they ask for help, which has then been printed. It opens with `about`, or else
    with the method's description.
    """
    settings = method_named(method)
    tables: dict[str, dict[str, Any]] = {}  # the tables of --config, which no flag can hold

    def add_defaults(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
        for token in arguments["--config"].tokens:
            path = Path(token.value)
            values = check_settings(read_settings(path), settings, path)
            tables.update({name: values.pop(name) for name in TABLES if name in values})
            if isinstance(values.get("change_penalty"), dict):  # by actuator, which no flag takes
                tables["change_penalty"] = values.pop("change_penalty")
            values.pop("method", None)
            Dict(_as_flags(values), source=str(path))(app, commands, arguments)
        for token in arguments["--preset"].tokens:
            values = preset(token.value, settings)
            Dict(_as_flags(values), source=token.value)(app, commands, arguments)

    def collect(
        options: CommandOptions, budget: Budget, chosen: Method
    ) -> tuple[CommandOptions, Request]:
        if options.task is None:
            raise InputError(f"Name a task: edgeevo {command} TASK. `edgeevo tasks` lists some.")
        task = options.changes.load(options.task, tables.get("parameters"))
        task = _with_tables(task, tables, settings, options.config)
        task = options.changes.apply(task)
        return options, Request(task, _fitted_to_board(chosen, task, options), budget)

    own = Group(f"Settings of {method}", sort_key=2)
    flags = Parameter(
        name="*",
        group=own,
        negative=None,
        negative_iterable=(),
        consume_multiple=True,  # --hidden 64 64
    )
    if not fields(settings):  # cyclopts would make an argument of the class itself
        flags = Parameter(parse=False)
    # cyclopts makes flags from a signature, and this one depends on the method.
    collect.__annotations__ = {
        "options": Annotated[kind, Parameter(name="*", group=Group("Options", sort_key=0))],
        "budget": BudgetFlags,
        "chosen": Annotated[settings, flags],
    }
    collect.__defaults__ = kind(), Budget(), settings()
    app = App(
        name="edgeevo",
        usage=f"Usage: edgeevo {command} TASK [OPTIONS]",
        help=about or inspect.cleandoc(settings.__doc__ or "").partition("```")[0],  # no example
        default_command=collect,
        default_parameter=Parameter(negative=()),
        config=add_defaults,
        version_flags=[],
        result_action="return_value",
    )
    return app(tokens, exit_on_error=False, print_error=False)  # type: ignore[no-any-return]


def _with_tables(
    task: Task, tables: Mapping[str, dict[str, Any]], method: type[Method], file: Path | None
) -> Task:
    """Return the task as the tables of a settings file change it."""
    own = {"parameters": task.parameters.keys(), **TABLE_FIELDS}
    for table in own.keys() & tables.keys():
        if misplaced := (tables[table].keys() - own[table]) & known_settings(method).keys():
            raise InputError(f"{file}: the setting {min(misplaced)!r} goes above [{table}].")
    if "change_penalty" in tables:
        task = replace(task, change_penalty=tables["change_penalty"])
    if "imperfections" in tables:
        task = task.with_imperfections(IDEAL, **tables["imperfections"])
    if "specifications" in tables:
        task = task.with_specifications(NOTHING_REQUIRED, **tables["specifications"])
    return task.with_parameters(**tables.get("parameters", {}))


def _fitted_to_board(method: Method, task: Task, options: TrainingOptions) -> Method:
    if options.fit:
        from edgeevo.workflows.size_limits import fit  # the toolchains are slow to import

        return fit(method, task, options.fit, options.max_flash)
    if options.max_flash is not None:
        raise InputError("Code size depends on the CPU, so --max-flash needs a board: --fit uno.")
    return method


def _as_flags(settings: dict[str, Any]) -> dict[str, Any]:
    return {name.strip("_").replace("_", "-"): value for name, value in settings.items()}


def folder_for(out: Path | None, task: Task, job: str) -> contextlib.AbstractContextManager[Path]:
    """Give the folder of --out, or else make a new one such as runs/cartpole-neat-1."""
    name = Path(task.source.rpartition(".py:")[0] or task.source).name.replace(":", "-")
    name = name.removesuffix(".toml")
    return contextlib.nullcontext(out) if out else new_folder(Path("runs", f"{name}-{job}"))
