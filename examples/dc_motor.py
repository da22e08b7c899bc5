"""A DC motor's position servo, as an example of a plant that is a differential equation.

edgeevo run examples/dc_motor.py
"""

import numpy as np

import edgeevo as ee


def derivative(t, x, volts, p):
    angle, speed, current, _ = x  # the last is the target, which does not move
    torque = p.constant * current - p.friction * speed - p.load * np.sin(angle)
    across_coil = volts - p.resistance * current - p.constant * speed
    return [speed, torque / p.inertia, across_coil / p.inductance, 0]


error = ee.Difference("target", "angle")
task = ee.ode_task(
    lambda p, random: [0, 0, 0, random.uniform(-2, 2)],
    derivative,
    observe=lambda x, p: (x[0], x[3]),
    observations=[ee.Signal("angle", "rad"), ee.Signal("target", "rad")],
    inputs=[error, ee.Integral(error, limit=0.2), ee.Rate("angle")],
    loops=[ee.Loop("angle", "target", smallest_step=0.2)],
    action=ee.Continuous(-12, 12, safe=0, name="motor", unit="V"),
    reward=lambda before, volts, after, p: -abs(after[1] - after[0]),
    success=lambda x, p: abs(x[3] - x[0]) < 0.02,
    hold=50,
    parameters={
        "resistance": 2.0,
        "inductance": 0.02,
        "constant": 0.05,  # N m / A
        "inertia": 2e-4,
        "friction": 1e-4,
        "load": 0.02,  # N m, of an arm that is level
    },
    imperfections=ee.Imperfections(vary={"inertia": 0.3, "load": 0.5}, delay=0.4),
    change_penalty=0.1,
    equilibrium=[0, 0, 0, 0],
    dt=0.01,
    max_steps=150,
)
