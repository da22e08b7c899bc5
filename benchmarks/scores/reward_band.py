"""Gymnasium regulators with one sensor, which earn reward only in a narrow band."""

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

import edgeevo as ee
from benchmarks.harness import benchmark

STEPS = 150


class Regulator(gymnasium.Env):
    """A step earns 1 if the reading is within `band` of `setpoint`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.setpoint + self.band * self.np_random.uniform(-3, 3)
        return np.float32([self.reading]), {}

    def step(self, action):
        self.reading += self.change(action) + self.np_random.normal(0, self.band / 20)
        reward = float(abs(self.reading - self.setpoint) < self.band)
        return np.float32([self.reading]), reward, False, False, {}


class Compressor(Regulator):
    """An air receiver in kPa, whose compressor is off or on, and is far larger than the demand."""

    action_space, setpoint, band = gymnasium.spaces.Discrete(2), 700.0, 5.0

    def change(self, action):
        return 6.0 * int(action) - 0.001 * self.reading


class Reactor(Regulator):
    """An exothermic reactor in kelvin, which runs away unless its cooling is just right."""

    action_space, setpoint, band = gymnasium.spaces.Box(0.0, 1.0, (1,)), 350.0, 0.4

    def change(self, action):
        return 0.02 * (self.reading - self.setpoint) + 0.15 - 0.6 * float(action[0])


@benchmark
def reward_band(bench):
    """Default ES and CMA-ES on two regulators, beside the published methods.

    A score is the number of an episode's 150 steps that end in the band. The target is 135.
    """
    bench.table("Environment", "Method", "Seed", "Plain", "Default", "Met")
    for kind in (Compressor, Reactor):
        task = ee.from_gymnasium(lambda kind=kind: TimeLimit(kind(), bench.size(STEPS, 10)))
        for method in (ee.Es, ee.Cma):
            for seed in bench.seeds(3):
                plain, default = (
                    ee.train(task, method(plain=each), seed=seed, threads=1, **bench.budget()).score
                    for each in (True, False)
                )
                cells = f"{plain.mean:.0f}", f"{default.mean:.0f}"
                met = bench.target(default.mean >= 0.9 * STEPS)
                bench.row(kind.__name__, method.name, seed, *cells, met)
