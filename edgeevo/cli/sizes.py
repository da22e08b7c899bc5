"""`edgeevo sizes`."""

import math
from pathlib import Path

from edgeevo.cli.output import Json, show, show_table
from edgeevo.training.checkpoint import load_checkpoint
from edgeevo.training.folder import CHECKPOINT, RunFolder, size_file
from edgeevo.training.judge import worst_share
from edgeevo.training.sizes import Size, smallest


def sizes(
    folder: Path, /, *, score: float | None = None, success: float | None = None, json: Json = False
) -> None:
    """List a NEAT run's best policy at each size, or name the smallest that is good enough.

    Parameters
    ----------
    folder
        The run folder.
    score
        Print only the path of the smallest policy that scores this on the validation episodes.
    success
        The same, for the share of them that succeed, from 0 to 1.
    """
    front = RunFolder(folder).sizes()
    chosen = smallest(front, -math.inf if score is None else score, success or 0.0)

    def facts(size: Size) -> dict[str, object]:
        figures = {name: getattr(size, name) for name in ("links", "hidden", "score", "success")}
        return {**figures, "file": folder / size_file(size)}

    def row(size: Size) -> tuple[str, ...]:
        share = "" if size.success is None else f"{size.success:.1%}"
        path = str(folder / size_file(size))
        return str(size.links), str(size.hidden), f"{size.score:.6g}", share, path

    choosing = score is not None or success is not None
    if json:
        show(json, facts(chosen) if choosing else {"sizes": [*map(facts, front)]}, [])
    elif choosing:
        print(folder / size_file(chosen))
    else:
        worst = worst_share(load_checkpoint(folder / CHECKPOINT).method)
        heading = "Score" if worst == 1 else f"Mean of the worst {worst:.0%}"
        show_table([("Links", "Hidden", heading, "Success", "File"), *map(row, front)])
