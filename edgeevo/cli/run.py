"""`edgeevo run`: the whole job."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from edgeevo.cli.boards import loop_facts, loop_rows
from edgeevo.cli.options import Options, Token, parse
from edgeevo.cli.output import console, show
from edgeevo.cli.train import run_facts, run_rows, start
from edgeevo.workflows.deploy import deploy, require_tools


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    method: Annotated[str, Parameter(name="--method")] = "neat"
    """How to train. With --help, this lists that method's settings."""
    board: str | None = None
    """One of `edgeevo boards`. By default stm32f4."""


def run(*tokens: Token, method: str = "neat") -> None:
    parsed = parse(tokens, "run", method, RunOptions)
    if not parsed:
        return
    options, request = parsed
    require_tools(options.board)
    trained = start(options, request)
    assert trained.folder
    with console(stderr=True).status("Exporting, building and testing on the board"):
        deployed = deploy(
            trained.champion, request.task, trained.folder, board=options.board, seed=options.seed
        )
    facts = {
        **loop_facts(deployed.loop),
        **run_facts(trained),
        "board_score": deployed.loop.score.mean,
        "files": deployed.files,
    }
    names = ", ".join(dict.fromkeys(f"{file.parent.name}/" for file in deployed.files))
    files = "Files", f"{trained.folder}: policy.json, {names}"
    show(options.json, facts, [*run_rows(trained), *loop_rows(deployed.loop), files])
    deployed.loop.require_match()
