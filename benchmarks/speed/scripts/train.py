"""Times `ee.train` with whichever edgeevo is on the path, so it uses only what both commits have.

The argument is a JSON object of `task`, `method`, `settings`, `seeds` and `options` for `train`.
For each seed it prints the steps, the seconds and the champion's score on 10,000 fresh episodes.
With a `goal`, the seconds are those until the first champion that scores as much.
"""

import json
import math
import sys
import time

import edgeevo as ee


def score(policy, task, seed):
    return ee.evaluate(policy, task, episodes=10_000, seed=seed).mean


def measure(job, seed):
    task, kind = ee.load_task(job["task"]), getattr(ee, job["method"])
    method = kind(**{name: value for name, value in job["settings"].items() if hasattr(kind, name)})
    clock = time.process_time if job["options"]["threads"] == 1 else time.perf_counter
    began, champions = clock(), {}

    def watch(state):
        if state.champion:
            champions.setdefault(state.champion.score, (clock() - began, state.champion.network))

    run = ee.train(task, method, seed=seed, watch=watch, **job["options"])
    result = {"steps": run.env_steps, "seconds": clock() - began}
    if goal := job.get("goal"):
        reached = (
            seconds
            for validated, (seconds, network) in champions.items()
            if validated > goal - 0.2 * abs(goal)
            and score(ee.Policy(run.champion.wiring, network), task, seed) >= goal
        )
        result["seconds"] = next(reached, math.inf)
    return result | {"score": score(run.champion, task, seed)}


job = json.loads(sys.argv[1])
measure(job | {"options": {"threads": 1, "generations": job["warm_up"]}}, 99)  # which compiles
print(json.dumps([measure(job, seed) for seed in job["seeds"]]))
