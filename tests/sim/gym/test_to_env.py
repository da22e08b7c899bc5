import warnings

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from support.environments import sampler

import edgeevo as ee
from edgeevo.sim.tasks import BUILT_IN


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_task_passes_gymnasiums_checker(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # Advice on style, for spaces that are rightly unbounded or in physical units.
        warnings.filterwarnings("ignore", ".*(infinity|symmetric and normalized).*")
        check_env(ee.to_gymnasium(ee.load_task(name)))


def test_a_task_with_a_signal_path_shows_its_inputs_and_keeps_to_its_rate_limit():
    task = ee.Task(
        lambda p, random: 1.0,
        lambda x, speed, p, random: (x + p.dt * speed, 0.0, False),
        action=ee.Continuous(-4, 4, rate_limit=2),
        observations=["x"],
        inputs=[ee.Rate("x"), ee.History("x", 2), ee.LastAction()],
        dt=0.5,
        max_steps=9,
    )
    environment = ee.to_gymnasium(task)
    seen = [environment.reset(seed=0)[0], *(environment.step([u])[0] for u in (4, 4, -4))]
    expected = [[0, 1, 1, 0], [1, 1.5, 1, 1], [2, 2.5, 1.5, 2], [1, 3, 2.5, 1]]
    np.testing.assert_array_equal(seen, expected)


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([3, 2], start=[-1, 4]),
        spaces.MultiBinary(2),
        spaces.Box(np.array([-2, 0]), np.array([3, 1]), dtype=np.int64),
    ],
)
def test_several_choices_keep_their_space_and_reach_the_plant(space):
    env = ee.to_gymnasium(ee.from_gymnasium(sampler(action_space=space)))
    assert env.action_space == space
    env.reset(seed=0)
    space.seed(0)
    for action in (space.sample() for _ in range(4)):
        assert env.step(action)[1] == action.sum()
    with pytest.raises(ee.InputError, match="is not in"):
        env.step(np.array([9, 9]))


def test_a_mask_of_several_choices_is_one_flat_row():
    class Masking(sampler(action_space=spaces.MultiDiscrete([3, 2]))):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": ([0, 1, 1], [1, 0])}

    _, info = ee.to_gymnasium(ee.from_gymnasium(Masking)).reset(seed=0)
    assert info["action_mask"].tolist() == [0, 1, 1, 1, 0]
