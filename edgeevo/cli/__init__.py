"""The command line, which is the only code that prints.

`COMMANDS` maps each command to its function, whose signature and docstring give its flags and help.
A command parses its flags, calls a workflow, and shows the result as summary rows or, with
`--json`, as one object of facts. Its module is imported only when it runs, so that `--help` does
not wait for numba.

- `common_options`, `task_options`, `train_options`, `firmware_options` and `hardware_options` hold
  the flags that commands share.
- `output`, `board_output`, `control_output` and `progress` show results and progress.
- Every other module holds the commands that it is named for.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from edgeevo.core.errors import CheckError, EdgeevoError

COMMANDS = {
    "run": ("run:run", "Train a policy, export it, and test its firmware on a board."),
    "train": ("train:train", "Train a policy with a chosen method."),
    "resume": ("train:resume", "Continue a run from its checkpoint."),
    "evaluate": ("evaluate:evaluate", "Score a policy on fresh episodes."),
    "report": ("report:report", "Write an HTML report of a run or a policy."),
    "identify": ("identify:identify", "Fit a task to logs of the real plant."),
    "sizes": ("sizes:sizes", "List a run's best policy at each network size."),
    "compare": ("compare:compare", "Compare methods over many seeds at an equal budget."),
    "reproduce": ("reproduce:reproduce", "Repeat the experiments of Whiteson and Stone (2006)."),
    "export": ("export:export", "Export a policy as C, ONNX or MicroPython, or for a platform."),
    "import": ("importing:import_", "Turn an ONNX or neat-python policy into a policy file."),
    "footprint": ("boards:footprint", "Measure a policy's memory and time on each board."),
    "flash": ("boards:flash", "Flash a policy onto a real board, and confirm that it runs."),
    "hil": ("hil:hil", "Test a policy on a board, in the loop with its plant."),
    "replay": ("hil:replay", "Replay a board's trace on the host, and check it."),
    "board": ("boards:board", "Start a virtual board and print its port."),
    "boards": ("boards:boards", "List the supported boards and the attached serial ports."),
    "rig": ("rig:rig", "Build firmware for a physical plant, or score or adapt a policy on it."),
    "tasks": ("tasks:tasks", "List the built-in tasks."),
    "check": ("tasks:check", "Check that a task is deterministic, finite and fast."),
}
OUT_OF_MEMORY = (
    "There is not enough memory. Close other programs, or ask for a smaller population, network or "
    "replay buffer, or for fewer episodes or threads."
)

app = App(
    name="edgeevo",
    help="Evolve small neural controllers, compile them, and test them on a board.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for position, (name, (target, summary)) in enumerate(COMMANDS.items()):
    # These two pass --help on, since their flags depend on the method.
    extra: dict[str, Any] = {"help_flags": []} if name in ("run", "train") else {}
    app.command(f"edgeevo.cli.{target}", name=name, help=summary, sort_key=position, **extra)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    warnings.formatwarning = lambda message, *_, **__: f"edgeevo: {message}\n"
    arguments = sys.argv[1:] if arguments is None else arguments
    # Markdown rewraps docstrings, but importing its parser slows `edgeevo --help` by a third.
    app.help_format = "markdown" if COMMANDS.keys() & arguments else "plaintext"
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except (EdgeevoError, CycloptsError) as error:
        print(f"edgeevo: {error}", file=sys.stderr)
        return 1 if isinstance(error, CheckError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would flush to it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # such as a full temporary folder
        place = f" ({error.filename})" if error.filename else ""
        print(f"edgeevo: {error.strerror or error}{place}.", file=sys.stderr)
        return 2
    except MemoryError:
        print(f"edgeevo: {OUT_OF_MEMORY}", file=sys.stderr)
        return 2
    return 0
