"""When learning pays: champions after 1,000 and 10,000 training episodes, a rig's budget.

    python benchmarks/small_budgets.py [TASK ...] [--seeds 10] [--first-seed 0]

At each budget, the 8 fittest networks race on 64 episodes that are not counted, for every method
alike. The winner is scored on 500 fresh episodes, and the table has the median over the seeds.
"""

import argparse

import numpy as np

import edgeevo as ee

# On the cliff, random play earns so little that it misleads the default scale.
TASKS = {
    "cliff-walk": {"discount": 1.0, "scale": -20.0, "rate": 0.1, "exploration": 0.1},
    "mountain-car-random-start": {},
    "scheduling": {},
}
BUDGETS = 250, 500, 1000, 2000, 5000, 10_000
SMALL = {"population": 25, "selection": "softmax"}
FEW = ee.preset("few-episodes", ee.NeatQ)


def methods(learning):
    return {
        "NEAT, 1 episode each": ee.Neat(**SMALL, episodes=1),
        "NEAT, 4 each": ee.Neat(**SMALL, episodes=4),
        "NEAT+Q, defaults, 4 each": ee.NeatQ(**SMALL, episodes=4),
        "NEAT+Q, `few-episodes`": ee.NeatQ(**FEW, **learning),
        "the same with replay": ee.NeatQ(**FEW, **learning, replay=1000),
    }


def scores(task, method, seed, budgets=BUDGETS):
    learner, lanes, episodes = method.learner(task, seed), ee.Lanes(threads=1), 0

    def score(policy, count, seed):
        count = count if task.is_random else 2
        return ee.evaluate(policy, task, episodes=count, seed=seed, on=lanes).mean

    for budget in budgets:
        while episodes < budget:
            episodes += len(learner.advance(lanes).returns)
        fittest = learner.candidates(8)
        policies = [ee.Policy(learner.wiring, fittest.network(n)) for n in range(8)]
        champion = max(policies, key=lambda policy: score(policy, 64, seed + 10**6))
        yield score(champion, 500, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print(f"| Task | Method | {' | '.join(f'{budget:,}' for budget in BUDGETS)} |")
    print("|---" * (2 + len(BUDGETS)) + "|")
    for name in options.tasks:
        task = ee.load_task(name)
        for label, method in methods(TASKS.get(name, {})).items():
            seeds = range(options.first_seed, options.first_seed + options.seeds)
            medians = np.median([list(scores(task, method, seed)) for seed in seeds], axis=0)
            cells = " | ".join(f"{median:,.{0 if median < -999 else 1}f}" for median in medians)
            print(f"| `{name}` | {label} | {cells} |", flush=True)
