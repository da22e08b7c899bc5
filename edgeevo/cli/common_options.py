"""The arguments and flags that many commands share, each with its help."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

TASK_HELP = (
    "A built-in task (see `edgeevo tasks`), plant.py[:name], file.py:MyEnv, gym:[module:]Id, a "
    "fitted task (.toml) or a job trace (.swf, .swf.gz or .csv)."
)
_OTHER_TASK = "The task to use. By default, the one that the policy was trained on."
_THREADS = "How many threads to use, or processes for a Gymnasium task. By default, one per core."
_SET = (
    "Set a parameter of the task, or an argument of an environment's constructor, as NAME=VALUE. "
    "Repeat the flag for more."
)
_SCHEDULER = "The address of a Dask scheduler, to do the work on its workers."

TaskName = Annotated[str, Parameter(help=TASK_HELP)]
PolicyPath = Annotated[Path, Parameter(help="A policy file or a run folder.")]
OtherTask = Annotated[str | None, Parameter(help=_OTHER_TASK)]
Threads = Annotated[int | None, Parameter(help=_THREADS)]
Scheduler = Annotated[str | None, Parameter(help=_SCHEDULER)]
Assignments = Annotated[tuple[str, ...], Parameter(name="--set", n_tokens=1, help=_SET)]
Token = Annotated[str, Parameter(allow_leading_hyphen=True)]  # a flag that is parsed later
Numbers = Annotated[tuple[float, ...], Parameter(consume_multiple=True)]  # --safe 0 0.5
Repeatable = Annotated[tuple[str, ...], Parameter(n_tokens=1)]  # --port A --port B
