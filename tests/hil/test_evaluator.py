"""Boards that take uploads, against the lanes of the host."""

import numpy as np
import pytest
from boards import assert_same_episodes, need_board
from samples import random_network

from edgeevo.core.batch import gather
from edgeevo.core.errors import InputError
from edgeevo.core.stages import Label, Scaled, Wiring
from edgeevo.hil.virtual import virtual_board
from edgeevo.sim.compiled_plant import compile_plant
from edgeevo.sim.lanes import Lanes
from edgeevo.sim.loading import load_task
from edgeevo.sim.scoring import scoring_seeds
from edgeevo.workflows.boards import open_boards


def job_for(task, networks, episodes, hidden=3):
    rng, count = np.random.default_rng(0), len(compile_plant(task).signals)
    labels = tuple(Label(f"x{index}") for index in range(count))
    wiring = Wiring(labels, tuple(Scaled(i, -9, 9) for i in range(count)), task.action.stage())
    shape = {"recurrent": True, "activations": ("tanh", "identity")}
    population = [
        random_network(rng, count, wiring.action.outputs, rng.integers(hidden + 1), **shape)
        for _ in range(networks)
    ]
    players = rng.integers(networks, size=episodes).astype(np.int32)
    return task, wiring, gather(population), players, scoring_seeds(1, episodes)


@pytest.mark.parametrize(
    ("name", "networks", "episodes"),
    [("cartpole", 12, 90), ("scheduling", 2, 3), ("pendulum", 2, 5)],
)
@pytest.mark.parametrize("options", [{}, {"exploration": 0.3, "record": True}], ids=str)
def test_many_networks_play_as_in_lanes(blank, name, networks, episodes, options):
    job = job_for(load_task(name), networks, episodes)
    with Lanes(1) as lanes, open_boards("stm32f4", [blank.port]) as boards:
        assert_same_episodes(boards.play(*job, **options), lanes.play(*job, **options))


@pytest.mark.parametrize("board", ["microbit", "pi", "pi32", "uno"])
def test_every_board_takes_uploads(board):
    need_board(board)
    job = job_for(load_task("cartpole"), 3, 4, hidden=1)
    with Lanes(1) as lanes, open_boards(board) as boards:
        assert_same_episodes(boards.play(*job, record=True), lanes.play(*job, record=True))
        assert boards.devices[0].tally.uploads == len(set(job[3]))


@pytest.mark.parametrize("networks", [1, 9])
def test_two_boards_share_the_work(blank, networks):
    job, options = (
        job_for(load_task("cartpole"), networks, 60),
        {"exploration": 0.1, "record": True},
    )
    with (
        Lanes(1) as lanes,
        virtual_board("microbit") as other,
        open_boards(ports=[blank.port, other.port]) as boards,
    ):
        played = boards.play(*job, **options)
        assert_same_episodes(played, lanes.play(*job, **options))
        assert boards.capacity == boards.devices[1].identity.upload_bytes
    shares = [device.tally.steps for device in boards.devices]
    assert min(shares) > 0
    assert sum(shares) == played.steps.sum()


def test_a_board_with_a_policy_built_in_is_refused_for_a_search(virtual):
    with (
        pytest.raises(InputError, match=r"takes no uploads.*edgeevo flash --board stm32f4"),
        open_boards("stm32f4", [virtual.port]),
    ):
        pass
