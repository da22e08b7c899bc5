"""Run edgeevo's benchmarks. The exit status is 1 if one raises an error or misses a target."""

import argparse
import importlib
import inspect
import os
import pkgutil
import platform
import sys
import time
import traceback
from importlib.metadata import version

from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from benchmarks.harness import BENCHMARKS, Bench

GROUPS = "speed", "peers", "scores", "boards"
BLAS_THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def argument_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"a benchmark, or a group: {', '.join(GROUPS)}")
    add("--list", action="store_true", help="say what each measures, and run none")
    add("--tiny", action="store_true", help="only check that they run; judge and install nothing")
    add("--avx2", action="store_true", help="keep numba from using AVX-512, as on most laptops")
    add("--only", nargs="+", metavar="ROW", help="the tasks or methods to run, in a table of them")
    add("--seeds", nargs="+", type=int, metavar="SEED", help="the seeds of a score")
    add("--episodes", type=int, default=500, help="the rig's budget, in rig-recovery")
    add("--against", default="054a4b4", metavar="COMMIT", help="the baseline of a ratio")
    add("--repeats", type=int, default=3, help="the turns of each side, against the baseline")
    return parser


def prepare_process(avx2):
    """Set what numpy, numba and edgeevo read when they are imported."""
    # BLAS threads that wait for work would count as CPU time. Peers inherit this too.
    os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
    if avx2:
        features = get_host_cpu_features()
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
        os.environ["NUMBA_CPU_FEATURES"] = features.flatten()
    # `python -m` puts the checkout first. Measure the installed edgeevo, with its compiled kernels.
    sys.path.append(sys.path.pop(0))


def import_groups():
    for group in GROUPS:
        package = importlib.import_module(f"benchmarks.{group}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def select(names):
    """Return the benchmarks that have one of these names or are in one of these groups."""
    in_order = sorted(BENCHMARKS, key=lambda each: GROUPS.index(each.group))
    return [each for each in in_order if each.name in names or each.group in names]


def run(chosen, options):
    """Run each benchmark, whatever becomes of the others, and return whether all passed."""
    libraries = (f"{name} {version(name)}" for name in ("edgeevo", "numba", "numpy"))
    print(f"{platform.machine()} {get_host_cpu_name()}, {os.cpu_count()} cores")
    print(f"Python {platform.python_version()}", *libraries, sep=", ")
    if options.tiny:
        print("This is a tiny run: the sizes are not those stated, and the figures mean nothing.")
    skipped, missed, failed = set(), [], []
    for each in chosen:
        print(f"\n## {each.name}\n\n{inspect.getdoc(each.function)}", flush=True)
        bench, began = Bench(options), time.perf_counter()
        try:
            each.function(bench)
        except Exception:
            traceback.print_exc()
            failed.append(each.name)
        print(f"\n{each.name} took {time.perf_counter() - began:.1f} s.")
        skipped |= bench.skipped
        if bench.missed:
            missed.append(each.name)
    outcomes = {"Skipped": sorted(skipped), "Missed a target": missed, "Raised an error": failed}
    for outcome, names in outcomes.items():
        if names:
            print(f"\n{outcome}: {', '.join(names)}")
    return not missed and not failed


def main():
    parser = argument_parser()
    options = parser.parse_args()
    prepare_process(options.avx2)
    import_groups()
    for name in options.names:
        if not select([name]):
            parser.error(f"{name} is neither a benchmark nor a group. --list names them.")
    chosen = select(options.names or GROUPS)
    if options.list:
        for each in chosen:
            print(f"{each.group:8}{each.name:22}{each.function.__doc__.splitlines()[0]}")
        return 0
    return 0 if run(chosen, options) else 1


if __name__ == "__main__":
    sys.exit(main())
