"""How much of the gap between simulation and a rig 500 episodes win back, and at what regret.

    python benchmarks/rig_recovery.py                      every entrant, on the stand-in
    python benchmarks/rig_recovery.py softmax --virtual    one of them, on the virtual rig

The rig is swing-up with a cart and a pole 1.5 times as heavy, a pole 1.5 times as long, 0.7 of the
force and a step of delay. Every champion is scored on 1,000 fresh episodes of that plant, in lanes.
Regret sums the reference's score less the return, over all 500 episodes, the judge's too.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
from rig_stand_in import StandIn, late_swing_up

import edgeevo as ee

DIFFERENCES = {"cart_mass": 1.5, "pole_mass": 0.15, "half_length": 0.75, "force_gain": 0.7}
REFERENCE_SEED = 100
RULES = "uniform", "epsilon-greedy", "softmax", "interval"
ENTRANTS = {rule: ee.Neat(selection=rule) for rule in RULES} | {"cma": ee.Cma(), "es": ee.Es()}

SIMULATION, PLANT = ee.load_task("swing-up"), late_swing_up(**DIFFERENCES)


class Recording:
    def __init__(self, rig):
        self._rig, self.rig, self.returns = rig, rig.rig, []

    def play(self, *job, **options):
        played = self._rig.play(*job, **options)
        self.returns += played.returns.tolist()
        return played


def champion(task, seed, file):
    """By default training. It is kept, since it takes longer than all that follows."""
    if not file.exists():
        ee.save_policy(ee.train(task, seed=seed, threads=1).champion, file)
    return ee.load_policy(file)


def rig_for(seed, virtual):
    if not virtual:
        return contextlib.nullcontext(StandIn(PLANT, seed))
    return ee.open_rig(
        SIMULATION, plant=SIMULATION.with_parameters(**DIFFERENCES), delay=1, seed=seed
    )


def score(policy):
    return ee.evaluate(policy, PLANT, on=ee.Lanes(threads=1)).mean


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("entrants", nargs="*", default=list(ENTRANTS), help=", ".join(ENTRANTS))
    parser.add_argument("--virtual", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--keep", type=Path, default=Path("runs/rig-recovery"))
    options = parser.parse_args()

    reference = score(champion(PLANT, REFERENCE_SEED, options.keep / "reference.json"))
    starts = {s: champion(SIMULATION, s, options.keep / f"seed-{s}.json") for s in options.seeds}
    before = np.array([score(start) for start in starts.values()])
    print(f"reference {reference:.1f}; the simulation's champions {before.round()}", flush=True)
    for name in options.entrants:
        after, regrets = [], []
        for seed, start in starts.items():
            with rig_for(seed, options.virtual) as rig:
                method, on = ENTRANTS[name].starting_from(start), Recording(rig)
                run = ee.train(
                    SIMULATION, method, seed=seed, total_episodes=options.episodes, on=on
                )
            assert len(on.returns) == options.episodes
            after.append(score(run.champion))
            regrets.append(reference * len(on.returns) - sum(on.returns))
            if options.virtual:
                print(f"  seed {seed}: {after[-1]:.1f}, regret {regrets[-1]:,.0f}", flush=True)
        won = (after - before) / (reference - before)
        print(
            f"{name}: 90% for {np.count_nonzero(won >= 0.9)} of {len(won)}, median "
            f"{np.median(won):.0%}, regret {np.mean(regrets):,.0f}, scores {np.round(after)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
