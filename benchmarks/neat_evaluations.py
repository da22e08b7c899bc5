"""The evaluations that NEAT takes on its classic tasks, with the preset for each.

    python benchmarks/neat_evaluations.py [TASK ...] [--runs 100] [--first-seed 0]

An evaluation is one network's episode. All count: those of elites that have played before, the
judge's, those before a restart, and the whole generation in which one first succeeds. Success is
all four cases of XOR on the right side of 0.5, or 100,000 steps of balance. The fitness for the
poles is the steps balanced, with no damping term. The presets were tuned on seeds from 1,000 up.
"""

import argparse
import contextlib
import sys

import numpy as np

import edgeevo as ee

TASKS = {  # the mean to reach, and NEAT's published one (Stanley 2002; Gomez et al. 2008)
    "xor": (2000, 4755),
    "double-pole": (1800, 3600),
    "double-pole-no-velocity": (6900, 6929),
}
PATIENCE = 100_000  # evaluations, after which a run has failed


class EndError(Exception):
    pass


class Tallying(ee.Lanes):
    """Counts episodes, and ends training at the first success."""

    def __init__(self, patience):
        super().__init__(threads=1)
        self.patience, self.evaluations, self.solver = patience, 0, None

    def play(self, task, wiring, networks, players, seeds):
        played = super().play(task, wiring, networks, players, seeds)
        self.evaluations += len(players)
        if played.succeeded.any():
            self.solver = networks.network(players[played.succeeded.argmax()]).pruned()
        if self.solver or self.evaluations >= self.patience:
            raise EndError
        return played


def solve(task, method, seed, patience=PATIENCE):
    """The evaluations, and the network that succeeded if one did."""
    with Tallying(patience) as lanes, contextlib.suppress(EndError):
        ee.train(task, method, seed=seed, generations=patience, on=lanes)
    return lanes.evaluations, lanes.solver


def rows(tasks=tuple(TASKS), seeds=range(100)):
    for name in tasks:
        task, method = ee.load_task(name), ee.Neat(**ee.preset(name, ee.Neat))
        counts, solvers = zip(*(solve(task, method, seed) for seed in seeds), strict=True)
        solvers = [each for each in solvers if each]
        yield {
            "work": name,
            "unit": "evaluations",
            "ours": float(np.mean(counts)),
            "error": float(np.std(counts) / len(counts) ** 0.5),
            "most": max(counts),
            "solved": len(solvers),
            "runs": len(counts),
            "hidden": float(np.mean([each.hidden for each in solvers])),
            "links": float(np.mean([each.links for each in solvers])),
            "target": TASKS[name][0],
            "published": TASKS[name][1],
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    options, missed = parser.parse_args(), False
    for row in rows(options.tasks, range(options.first_seed, options.first_seed + options.runs)):
        print(
            "{work}: {solved} of {runs} solved in {ours:,.0f} ± {error:,.0f} evaluations, at most "
            "{most:,} (target {target:,}, published {published:,}); {hidden:.1f} hidden nodes, "
            "{links:.1f} links".format(**row),
            flush=True,
        )
        missed |= row["solved"] < row["runs"] or row["ours"] > row["target"]
    sys.exit(missed)
