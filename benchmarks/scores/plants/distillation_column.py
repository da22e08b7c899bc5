"""A binary distillation column that must bring both products to 95% purity, whatever its feed.

The state is the share of the light component on each stage, from the reboiler to the condenser.
The molar flows and the relative volatility are constant, and other loops hold the two levels.
"""

import numpy as np

import edgeevo as ee

STAGES, FEED_STAGE = 14, 6
HOLDUPS = np.array([3.0, *[0.5] * (STAGES - 2), 2.0])  # kmol
BELOW_FEED = np.arange(1, STAGES) <= FEED_STAGE  # for the liquid that leaves each upper stage
IS_FEED = np.arange(STAGES) == FEED_STAGE
BOTTOM, TOP = 0.05, 0.95


def reset(p, random):
    return np.linspace(random.uniform(0.03, 0.2), random.uniform(0.8, 0.97), STAGES)


def derivative(t, x, flows, p):
    distillate, boilup = flows
    vapour = p.volatility * x[:-1] / (1 + (p.volatility - 1) * x[:-1])
    liquid = boilup - distillate + p.feed * BELOW_FEED
    rising = boilup * vapour - liquid * x[1:]  # the light component, from each stage to the next
    gained = np.concatenate([[-(p.feed - distillate) * x[0]], rising])
    lost = np.concatenate([rising, [distillate * x[-1]]])
    return (gained - lost + p.feed * p.light * IS_FEED) / HOLDUPS / 60


def observe(x, p):
    """Two analysers, the thermometers of two trays, and the feed's flow meter."""
    return np.array([x[0], x[-1], 100 - 20 * x[3], 100 - 20 * x[10], p.feed])


def reward(before, flows, after, p):
    return -100 * (abs(after[0] - BOTTOM) + abs(after[1] - TOP)) - 0.1 * flows[1]


errors = [ee.Sum({"bottom": 1}, -BOTTOM, limit=0.05), ee.Sum({"top": 1}, -TOP, limit=0.05)]
task = ee.ode_task(
    reset,
    derivative,
    reward=reward,
    observe=observe,
    observations=[
        "bottom",
        "top",
        ee.Signal("lower tray", "C"),
        ee.Signal("upper tray", "C"),
        ee.Signal("feed", "kmol/min"),
    ],
    inputs=[
        *errors,
        *(ee.Integral(each, limit=60) for each in errors),
        *("lower tray", "upper tray", "feed"),
    ],
    action=ee.Continuous([0.2, 1.0], [0.8, 3.5], name=["distillate", "boilup"], unit="kmol/min"),
    parameters={"feed": 1.0, "light": 0.5, "volatility": 2.0},  # the feed is in kmol/min
    imperfections=ee.Imperfections(
        vary={"feed": 0.15, "light": 0.15, "volatility": 0.05},
        noise={"bottom": 0.001, "top": 0.001, "lower tray": 0.05, "upper tray": 0.05, "feed": 0.01},
        bias={"lower tray": 0.3, "upper tray": 0.3},
        lag={"distillate": 20, "boilup": 90},
        delay=2,
    ),
    success=lambda x, p: abs(x[0] - BOTTOM) < 0.005 and abs(x[-1] - TOP) < 0.005,
    hold=60,
    dt=30,
    max_steps=480,
)
