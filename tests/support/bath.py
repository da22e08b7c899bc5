"""A bath with a heater and a cooler, for actions that are several choices."""

import dataclasses

import edgeevo as ee


def reset(p, random):
    return (random.uniform(-3.0, 3.0),)


def step(state, action, p, random):
    heater, cooler = action
    return (state[0] + 0.3 * (heater - cooler),), False


def bath(action, **changes):
    task = ee.Task(
        reset,
        step,
        reward=lambda before, action, after, p: -abs(after[0]),
        success=lambda state, p: abs(state[0]) < 0.5,
        observations=["error"],
        action=ee.Discrete(2),
        dt=0.01,
        max_steps=20,
    )
    return dataclasses.replace(task, action=action, **changes)
