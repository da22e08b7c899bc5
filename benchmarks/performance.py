"""The tables of the manual's performance page, each side by side with its peers, in one run.

    python benchmarks/performance.py [--avx2]

The peers are installed under benchmarks/.peers the first time. Run it on an idle Linux machine.
"""

import argparse
import os
import platform
from importlib.metadata import version

from peers import ONE_THREAD, print_rows


def hold_to_avx2():
    """What most laptops have. numba reads this when it is imported."""
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    os.environ["NUMBA_CPU_FEATURES"] = features.flatten()


def tables():
    import breeding_speed
    import call_speed
    import cartpole_race
    import dqn_speed
    import es_speed
    import job_speed
    import main_job
    import method_speed
    import neat_scaling
    import neat_speed

    return {
        "NEAT": [neat_speed.rows, breeding_speed.rows, neat_speed.thread_rows],
        "Evolution strategies": [es_speed.rows, es_speed.pendulum_rows],
        "Gradient methods": [dqn_speed.rows, cartpole_race.rows],
        "Every method": [method_speed.rows],
        "Commands and calls": [main_job.rows, call_speed.rows],
        "Larger jobs": [neat_scaling.rows, job_speed.rows],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--avx2", action="store_true", help="keep numba from using AVX-512")
    if parser.parse_args().avx2:
        hold_to_avx2()
    os.environ.update(ONE_THREAD)  # BLAS threads that wait for work would count as CPU time
    ours = (f"{name} {version(name)}" for name in ("edgeevo", "numba", "numpy"))
    print(f"Python {platform.python_version()}", *ours, sep=", ")
    for title, makers in tables().items():
        print(f"\n## {title}")
        for rows in makers:
            print_rows(rows())


if __name__ == "__main__":
    main()
