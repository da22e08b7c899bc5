"""An oven with a hidden element and a load that arrives halfway, for PIDs and specifications."""

import edgeevo as ee


def reset(p, random):
    air = random.uniform(20, 30)
    return air, air, random.uniform(40, 60), 0.0


def step(state, power, p, random):
    element, air, setpoint, clock = state
    heat = p.gain * power - (p.load if clock >= 60 else 0.0)
    element += (20 + heat - element) / 20
    air += (element - air) / 6
    return (element, air, setpoint, clock + 1), -abs(setpoint - air), False


task = ee.Task(
    reset,
    step,
    observe=lambda state, p: (state[1], state[2]),
    observations=[ee.Signal("air", "C"), ee.Signal("setpoint", "C")],
    action=ee.Continuous(0, 100, name="power", unit="%"),
    loops=[ee.Loop("air", "setpoint", duration=60)],
    parameters={"gain": 0.8, "load": 5.0},
    imperfections=ee.Imperfections(vary={"gain": 0.1}, noise={"air": 0.05}, delay=1),
    dt=1.0,
    max_steps=120,
)
