"""`edgeevo evaluate`"""

from pathlib import Path

from edgeevo.cli.options import Assignments, assign
from edgeevo.cli.output import Json, show
from edgeevo.core.policy_file import load_policy
from edgeevo.sim import scoring
from edgeevo.sim.crew import dask_cluster
from edgeevo.sim.loading import task_of
from edgeevo.sim.workers import evaluator_for


def evaluate(
    policy: Path,
    /,
    *,
    task: str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    assignments: Assignments = (),
    frame_skip: int | None = None,
    baselines: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
    json: Json = False,
) -> None:
    """Score a policy on fresh episodes.

    Parameters
    ----------
    policy
        A policy file or a run folder.
    task
        The plant, if not the one that the policy was trained on.
    episodes
        By default 1,000, or fewer if they are long or all alike.
    seed
        Chooses the episodes. By default the run's own, which repeats its score.
    assignments
        NAME=VALUE for a parameter of the task. Repeat it for more.
    frame_skip
        Hold each action for this many steps of the plant. By default, as in training.
    baselines
        Also score the task's baselines, on the same episodes.
    threads
        By default, one for each core. For a Gymnasium task they are processes.
    scheduler
        The address of a Dask scheduler, whose workers then play the episodes.
    """
    controller = load_policy(policy)
    plant = assign(task_of(controller, task), assignments, frame_skip)
    seed = controller.origin.seed or 0 if seed is None else seed
    with dask_cluster(scheduler) as executor, evaluator_for(plant, threads, executor) as lanes:
        score = scoring.evaluate(controller, plant, episodes=episodes, seed=seed, on=lanes)
    others = scoring.baselines(plant, episodes=score.episodes, seed=seed) if baselines else {}
    facts = {
        "score": score.mean,
        "interval": score.interval,
        "episodes": score.episodes,
        "success": score.success,
        "baselines": {name: other.mean for name, other in others.items()},
    }
    show(json, facts, [("Score", str(score)), *((name, str(s)) for name, s in others.items())])
