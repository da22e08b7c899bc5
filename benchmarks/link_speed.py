"""Cart-pole on the virtual STM32F4: over a slow link, and in real time.

    python benchmarks/link_speed.py [slow-link] [real-time]

Exits with status 1 if shared frames make less than 5 times the steps of ping-pong at 115,200 baud
with 16 ms of latency, or if 1% of deadlines are missed at 500 Hz. That needs an idle machine.
"""

import sys
from pathlib import Path

import edgeevo as ee

POLICY = ee.load_policy(Path(__file__).parents[1] / "examples" / "ci" / "policy.json")
TASK = ee.load_task("cartpole")


def slow_link() -> bool:
    cable = ee.Cable(baud=115_200, latency=0.016)
    alone, shared = (
        ee.run_in_the_loop(POLICY, TASK, episodes=episodes, cable=cable) for episodes in (1, 30)
    )
    for name, result in (("ping-pong", alone), ("30 episodes a frame", shared)):
        print(f"{name:20}{result.steps_per_second:6.1f} steps/s; link {result.link}")
    gain = shared.steps_per_second / alone.steps_per_second
    print(f"{gain:.1f} times as fast")
    return gain >= 5 and not alone.mismatches + shared.mismatches


def real_time() -> bool:
    result = ee.run_in_the_loop(POLICY, TASK, episodes=20, real_time=ee.RealTime(1 / 500))
    share = result.missed / result.deadlines
    print(f"500 Hz: {result.missed:,} of {result.deadlines:,} deadlines missed ({share:.2%})")
    print(f"compute {result.compute}\nlink    {result.link}\njitter  {result.jitter}")
    return share < 0.01 and not result.mismatches


if __name__ == "__main__":
    parts = {"slow-link": slow_link, "real-time": real_time}
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
