"""The command `evaluate`."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from edgeevo.cli.common_options import OtherTask, PolicyPath, Scheduler, Threads
from edgeevo.cli.control_output import describe_baselines, describe_steps
from edgeevo.cli.output import Json, console, show, show_table
from edgeevo.cli.task_options import UNCHANGED, TaskChanges
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.policy_file import load_policy
from edgeevo.sim import evaluation
from edgeevo.sim.analysis.baselines import Baselines, classical_controllers
from edgeevo.sim.analysis.baselines import baselines as score_baselines
from edgeevo.sim.analysis.step_response import step_info
from edgeevo.sim.analysis.stress import Stress
from edgeevo.sim.analysis.stress import stress as stress_test
from edgeevo.sim.compatibility import require_playable, warn_of_changed_code
from edgeevo.sim.control_rate import at_rate
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.evaluators.worker_pool import dask_cluster
from edgeevo.sim.origin import own_task, task_of


def evaluate(
    policy: PolicyPath,
    /,
    *,
    task: OtherTask = None,
    episodes: int | None = None,
    seed: int | None = None,
    rate: float | None = None,
    changes: TaskChanges = UNCHANGED,
    baselines: bool = False,
    stress: bool = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Score a policy on fresh episodes.

    If the task has loops, step responses are measured too. The exit status is 1 if the policy does
    not meet the task's specifications.

    Args:
        episodes: How many episodes to run. By default 1,000, or fewer if they are long or all
            alike, and 200 for each point of a stress test.
        seed: The seed that chooses the episodes. By default the run's own, which repeats its score.
        rate: Call the policy, unchanged, this many times a second. The plant and the episode's
            length in seconds stay, so the score compares with that at the policy's own rate.
        baselines: Also score a tuned PID, LQR and the task's own baselines, on the same episodes.
        stress: Run a stress test, which sweeps each parameter and imperfection to find where the
            policy fails.
    """
    if rate is not None and (baselines or stress):
        raise InputError("--baselines and --stress use the task's own rate, so drop --rate.")
    controller = load_policy(policy)
    trained_on = task_of(controller, task) if task else own_task(controller)
    plant = changes.apply(trained_on)
    require_playable(controller, plant)
    if not task:
        warn_of_changed_code(controller, trained_on)
    seed = (controller.origin.seed or 0) if seed is None else seed
    scores, results = Baselines(), {}
    with dask_cluster(scheduler) as executor, evaluator_for(plant, threads, executor) as evaluator:
        score = evaluation.evaluate(
            controller, plant, episodes=episodes, seed=seed, rate=rate, on=evaluator
        )
        if baselines:
            scores = score_baselines(
                plant, controller, episodes=score.episodes, seed=seed, on=evaluator
            )
        if stress:
            sweep = partial(stress_test, task=plant, episodes=episodes, seed=seed, on=evaluator)
            with console(stderr=True).status("Running the stress test"):
                results["policy"] = sweep(controller)
                for name, design in classical_controllers(plant, controller, evaluator).items():
                    with scores.trying(name):
                        results[name] = sweep(design())
    facts, rows = describe_baselines(scores)
    facts, rows, info = score.as_dict() | facts, [("Score", str(score)), *rows], None
    if plant.loops or plant.specifications.are_required:
        played = plant if rate is None else at_rate(plant, rate)
        info = step_info(controller, played, episodes=score.episodes, seed=seed)
        step_facts, step_rows = describe_steps(info)
        facts, rows = facts | step_facts, rows + step_rows
    if stress:
        facts["stress"] = {name: asdict(each) for name, each in results.items()}
    if changes != UNCHANGED and (anew := [n for n in ("PID", "LQR") if n in {*scores, *results}]):
        are = " and ".join(anew) + (" are" if len(anew) > 1 else " is")
        rows.append(("Note", f"{are} designed anew for the changed plant, and the policy is not."))
    if rate is not None and plant.dt:
        facts["rate"] = rate
        rows.append(("Rate", f"{rate:g} Hz, where the task's own is {1 / plant.dt:g} Hz"))
    if plant.imperfections.as_dict():
        unit = (
            f" (delays are in periods of {plant.dt:g} s)"
            if plant.dt and plant.imperfections.delay
            else ""
        )
        rows.append(("With", f"{plant.imperfections}{unit}"))
    if plant.change_penalty:
        rows.append(("Change penalty", f"{plant.change_penalty}, which the scores include"))
    show(json, facts, rows)
    if stress and not json:
        _print_stress(results)
    if info and not info.passed:
        raise CheckError(info.verdict)


def _print_stress(results: dict[str, Stress]) -> None:
    """Print a column for each controller, and then the score that each had to keep."""
    columns = [dict(_stress_rows(each)) for each in results.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    print()
    show_table([("Stress", *results), *((n, *(c.get(n, "") for c in columns)) for n in names)])
    print()
    show_table((name, each.bar) for name, each in results.items())


def _stress_rows(result: Stress) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each row of a stress test."""
    for name, score in ("Score", result.score), ("On the ideal plant", result.ideal):
        success = "" if score.success is None else f"; {score.success:.0%} succeed"
        yield name, f"{score.mean:.5g}{success}"
    if result.saturation is None:
        yield "Chatter", f"switches in {result.chatter:.1%} of steps"
    else:
        yield "Chatter", f"moves {result.chatter:.1%} of its range a step"
        yield "Saturation", f"at a limit in {result.saturation:.1%} of steps"
    yield from ((sweep.name, str(sweep)) for sweep in result.sweeps)
