"""The speed of training in this checkout, as a ratio to that of the commit of `--against`."""

import json
from pathlib import Path
from statistics import median

from benchmarks.baseline import on_both, script_result, trees
from benchmarks.harness import benchmark
from benchmarks.measuring import count
from benchmarks.scores.built_in_tasks import BEST_SCORES

SCRIPT = Path(__file__).parent / "scripts" / "train.py"
RATES = {  # the method, its episodes for each network, and the generations
    "pendulum": ("Neat", {"episodes": 8, "pruning": 0}, 60),
    "cartpole": ("Es", {"episodes": 1}, 100),
}
PENDULUM_GOAL = -173


def train_on_both(bench, task, method, settings, seeds, goal=None, **options):
    """Return the results of every seed and turn, here and in the baseline if there is one."""
    job = {"task": task, "method": method, "settings": settings, "seeds": [*seeds], "goal": goal}
    job |= {"options": {"threads": 1} | bench.budget(**options), "warm_up": bench.size(40, 1)}
    ours, theirs = on_both(bench, lambda tree: script_result(tree, SCRIPT, json.dumps(job)))
    return ([run for turn in side for run in turn] for side in (ours, theirs or ours))


@benchmark
def training_rate(bench):
    """The steps a second of plain NEAT and ES with 1,024 networks, against the baseline's.

    It is the median CPU time of all of `train` on one core, with validation and scoring.
    """
    bench.table("Task", "Method", "This checkout", bench.options.against, "Ratio", "Target", "Met")
    for task in bench.rows(RATES, tiny=["cartpole"]):
        method, settings, generations = RATES[task]
        settings = settings | {"population": bench.size(1024, 16), "plain": True}
        sides = train_on_both(
            bench, task, method, settings, bench.seeds(3), generations=generations
        )
        now, then = (median(run["steps"] / run["seconds"] for run in side) for side in sides)
        cells = count(now), count(then), f"{now / then:.2f}x", "1.5x"
        bench.row(task, method, *cells, bench.target(now >= 1.5 * then))


@benchmark
def es_pendulum(bench):
    """The CPU time in which default ES learns pendulum on one core, against the baseline's.

    It runs from the call of `train` to the first champion that scores -173 on 10,000 fresh
    episodes, which are not timed. The targets are a quarter of the baseline's median, and a slowest
    seed within three times our own.
    """
    goal = bench.size(PENDULUM_GOAL, -2000)
    sides = train_on_both(
        bench, "pendulum", "Es", {}, bench.seeds(10), goal, target=goal, steps=10**8
    )
    ours, theirs = ([run["seconds"] for run in side] for side in sides)
    bench.table(f"Pendulum to {goal}", "Median seconds", "Slowest", "Met")
    met = bench.target(median(ours) <= median(theirs) / 4 and max(ours) <= 3 * median(ours))
    bench.row("This checkout", f"{median(ours):.2f}", f"{max(ours):.2f}", met)
    bench.row(bench.options.against, f"{median(theirs):.2f}", f"{max(theirs):.2f}")


@benchmark
def best_scores_sooner(bench):
    """The scores of `best-scores` in a third of the time that the baseline takes for them.

    The baseline trains with that table's budgets, by the wall clock on two threads. This checkout
    then gets a third of its median time. Scores are medians, on the same 10,000 fresh episodes.
    """
    ours, *others = trees(bench)
    bench.table(
        "Task", "Method", bench.options.against, "Seconds", "This checkout", "Seconds", "Met"
    )
    for name in bench.rows(BEST_SCORES, tiny=["mountain-car"]):
        *_, method, steps = BEST_SCORES[name]
        job = {"task": name, "method": type(method).__name__, "settings": {}, "warm_up": 1}
        job["seeds"] = [*bench.seeds(10)]
        then, seconds = score_and_seconds(bench, (others or [ours])[0], job, steps=steps)
        now, spent = score_and_seconds(bench, ours, job, seconds=seconds / 3)
        cells = f"{then:,.2f}", f"{seconds:.1f}", f"{now:,.2f}", f"{spent:.1f}"
        bench.row(name, method.name, *cells, bench.target(now >= then))


def score_and_seconds(bench, tree, job, **limit):
    options = {"threads": 2} | bench.budget(**limit)
    runs = script_result(tree, SCRIPT, json.dumps(job | {"options": options}))
    return (median(run[key] for run in runs) for key in ("score", "seconds"))
