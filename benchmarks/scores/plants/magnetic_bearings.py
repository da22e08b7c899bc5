"""A spinning, unbalanced rotor that two radial magnetic bearings must centre without a touchdown.

Each of the four axes has two opposed magnets. They carry a bias current, plus and minus a control
current that an amplifier's voltage drives. The axes lie at 45 degrees, so all share the weight.
"""

import numpy as np

import edgeevo as ee

GAP, CLEARANCE = 500e-6, 250e-6  # m, to the magnets and to the backup bearings
BIAS = 1.5  # A
# From the centre's x and y and the shaft's slopes in x and y, to each bearing's x and y.
TO_BEARINGS = np.array([[1, 0, 0.12, 0], [0, 1, 0, 0.12], [1, 0, -0.16, 0], [0, 1, 0, -0.16]])
FROM_BEARINGS = np.linalg.inv(TO_BEARINGS)
POSE, SPEEDS, CURRENTS = slice(0, 4), slice(4, 8), slice(8, 12)


def reset(p, random):
    return np.concatenate([FROM_BEARINGS @ random.uniform(-120e-6, 120e-6, 4), np.zeros(8)])


def derivative(t, x, volts, p):
    offsets, speeds, currents = TO_BEARINGS @ x[POSE], x[SPEEDS], x[CURRENTS]
    near, far = np.maximum(BIAS + currents, 0), np.maximum(BIAS - currents, 0)
    pulls = p.magnet * ((near / (GAP - offsets)) ** 2 - (far / (GAP + offsets)) ** 2)
    weight, unbalance = p.mass * 9.81 / np.sqrt(2), p.mass * p.eccentricity * p.spin**2
    others = [
        unbalance * np.cos(p.spin * t) - weight,
        unbalance * np.sin(p.spin * t) - weight,
        -p.polar * p.spin * speeds[3],
        p.polar * p.spin * speeds[2],
    ]
    inertia = np.array([p.mass, p.mass, p.transverse, p.transverse])
    accelerations = (TO_BEARINGS.T @ pulls + np.array(others)) / inertia
    return np.concatenate([speeds, accelerations, (volts - p.resistance * currents) / p.inductance])


def furthest(x):
    return np.abs(TO_BEARINGS @ x[POSE]).max()


def reward(before, volts, after, p):
    offsets, currents = after[:4] / (1e6 * CLEARANCE), after[4:]
    return 1 - offsets @ offsets - 0.01 * currents @ currents


task = ee.ode_task(
    reset,
    derivative,
    done=lambda x, p: furthest(x) > CLEARANCE,
    reward=reward,
    observe=lambda x, p: np.concatenate([1e6 * TO_BEARINGS @ x[POSE], x[CURRENTS]]),
    observations=[ee.Signal("offset", "um", size=4), ee.Signal("current", "A", size=4)],
    inputs=["offset", ee.Rate("offset", smoothing=2e-4), "current"],
    action=ee.Continuous(-48, 48, shape=4, name="amplifier", unit="V"),
    parameters={
        "mass": 4.0,  # kg
        "transverse": 0.05,  # kg m^2
        "polar": 0.008,
        "spin": 600.0,  # rad/s
        "eccentricity": 4e-6,  # m
        "magnet": 1.7e-6,  # N m^2 / A^2
        "resistance": 1.5,  # ohm
        "inductance": 0.012,  # H
    },
    imperfections=ee.Imperfections(
        vary={"spin": (0.0, 1200.0), "magnet": 0.1, "resistance": 0.2, "inductance": 0.1},
        noise={"offset": 0.5, "current": 0.01},
        bias={"offset": 3},
        delay=1,
    ),
    success=lambda x, p: furthest(x) < 25e-6,
    hold=150,
    equilibrium=[0] * 8 + [0.389, 0.389, 0.291, 0.291],
    dt=2e-4,
    max_steps=500,
)
