import dataclasses

import numpy as np
import pytest
from support.job_traces import plain_starts, random_jobs, write_swf
from support.samples import random_network

import edgeevo as ee
from edgeevo.sim.evaluation import scoring_seeds
from edgeevo.sim.wiring.input_scaling import wiring_for

COUNT, PROCESSORS = 80, 16
SEEDS = scoring_seeds(0, 1)

PLAIN_RULES = {
    "first come first served": lambda s, r, n, now: -s,
    "shortest job": lambda s, r, n, now: -r,
    "smallest area": lambda s, r, n, now: -r * n,
    "WFP3": lambda s, r, n, now: ((now - s) / r) ** 3 * n,
    "F1": lambda s, r, n, now: -(np.log10(r) * n + 870 * np.log10(np.maximum(s, 1))),
}


def one_window(tmp_path, seed, **parameters):
    """A task whose later half is a single window, and that window's jobs."""
    jobs = random_jobs(seed, 2 * COUNT)
    task = ee.load_task(write_swf(tmp_path / "jobs.swf", jobs))
    later = jobs[COUNT:] - [jobs[COUNT, 0], 0, 0, 0]
    return task.with_parameters(window=COUNT, **parameters), later


def rule_priorities(name):
    return lambda jobs, now, free: PLAIN_RULES[name](jobs[:, 0], jobs[:, 2], jobs[:, 3], now)


def random_policy(task, seed):
    wiring = wiring_for(task)
    return ee.Policy(wiring, random_network(np.random.default_rng(seed), wiring.inputs, 1, 2))


def slowdown(jobs, start):
    return np.maximum((start - jobs[:, 0] + jobs[:, 1]) / np.maximum(jobs[:, 1], 10), 1).mean()


@pytest.mark.parametrize("backfill", [False, True])
@pytest.mark.parametrize("name", PLAIN_RULES)
def test_each_rule_agrees_job_for_job_with_a_plain_scheduler(tmp_path, name, backfill):
    for seed in range(4):
        task, jobs = one_window(tmp_path, seed, backfill=backfill)
        expected = plain_starts(jobs, PROCESSORS, rule_priorities(name), backfill)
        assert task.schedule(name, SEEDS).start[0].tolist() == expected.tolist()
        assert task.baselines[name](task, SEEDS)[0] == pytest.approx(-slowdown(jobs, expected))
        assert (expected > jobs[:, 0]).mean() > 0.1


@pytest.mark.parametrize("backfill", [False, True])
def test_a_policy_agrees_job_for_job_and_sees_no_true_duration(tmp_path, backfill):
    for seed in range(4):
        task, jobs = one_window(tmp_path, seed, backfill=backfill, max_wait=1e4, load=2)
        policy, jobs[:, 0] = random_policy(task, seed), jobs[:, 0] / 2

        def priorities(waiting, now, free, policy=policy):
            shared = free / PROCESSORS, np.log(len(waiting))
            return [
                np.ravel(policy.act([*np.log([r, n]), n <= free, *shared, ((now - s) / 1e4) ** 3]))[
                    0
                ]
                for s, _, r, n in waiting
            ]

        expected = plain_starts(jobs, PROCESSORS, priorities, backfill)
        assert task.schedule(policy, SEEDS).start[0].tolist() == expected.tolist()
        score = ee.evaluate(policy, task, episodes=70)
        assert -score.mean == pytest.approx(slowdown(jobs, expected))
        assert score.waits.slowdown == pytest.approx(-score.mean)
        assert score.waits.longest_wait == (expected - jobs[:, 0]).max()


@pytest.mark.parametrize("name", PLAIN_RULES)
def test_it_never_overbooks_the_machine_or_delays_the_reserved_job(tmp_path, name):
    backfilled = 0
    for seed in range(10, 16):
        task, jobs = one_window(tmp_path, seed)
        arrival, duration, requested, size = jobs.T
        start = task.schedule(name, SEEDS).start[0]
        assert (start >= arrival).all()

        def earliest(job, others, ends=start + requested, size=size):
            room = [
                end for end in ends[others] if size[others & (ends > end)].sum() <= 16 - size[job]
            ]
            return min(room)

        for now in np.unique(start):
            running = (start <= now) & (now < start + duration)
            assert size[running].sum() <= PROCESSORS
            rank = np.argsort(-rule_priorities(name)(jobs, now, None), kind="stable").argsort()
            if len(waiting := np.flatnonzero((arrival <= now) & (start > now))):
                reserved = waiting[rank[waiting].argmin()]
                jumped = (start == now) & (rank > rank[reserved])
                promised = earliest(reserved, running & ~jumped)
                assert earliest(reserved, running) == promised
                assert name != "first come first served" or start[reserved] <= promised
                backfilled += jumped.sum()
    assert backfilled > 5


def test_the_objective_weighs_the_two_means_and_punishes_a_wait_past_the_bound(tmp_path):
    task, jobs = one_window(tmp_path, 0)
    start = plain_starts(jobs, PROCESSORS, rule_priorities("F1"), True)
    wait = start - jobs[:, 0]

    def cost(**parameters):
        changed = task.with_parameters(**parameters)
        return -changed.baselines["F1"](changed, SEEDS)[0]

    assert cost(slowdown=0, wait=1) == pytest.approx(wait.mean())
    assert cost(slowdown=2, wait=3) == pytest.approx(2 * slowdown(jobs, start) + 3 * wait.mean())
    assert cost(max_wait=wait.max()) == cost()
    assert cost(max_wait=wait.max() / 1.02) == pytest.approx(2 * cost())
    assert task.with_parameters(max_wait=50).waits("F1", SEEDS).overdue == (wait > 50).mean() > 0


def test_a_truncated_episode_ends_in_order_of_arrival(tmp_path):
    task = dataclasses.replace(one_window(tmp_path, 0)[0].for_training(), max_steps=1)
    starts = task.schedule(random_policy(task, 0), SEEDS).start
    assert starts.tolist() == task.schedule("first come first served", SEEDS).start.tolist()
