"""Small Gymnasium environments. They are made in functions, so they pickle as a notebook's do."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (2,))


def sampler(observation_space=UNIT, action_space=None, on_step=lambda env: None, length=5):
    """A factory of environments that show random observations, and insist on legal actions."""

    class Sampler(gymnasium.Env):
        def __init__(self):
            self.observation_space = copy.deepcopy(observation_space)  # it holds a generator
            self.action_space = spaces.Discrete(2) if action_space is None else action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.age, self.seed = 0, seed
            return self.observe(), {}

        def observe(self):
            self.observation_space.seed(self.seed + self.age)
            return self.observation_space.sample()

        def step(self, action):
            assert self.action_space.contains(action), action
            self.age += 1
            on_step(self)
            return self.observe(), float(np.sum(action)), self.age >= length, False, {}

    return Sampler
