"""The time and memory of library calls, at a usual size and at ten times that."""

import dataclasses
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import edgeevo as ee
from benchmarks import networks
from benchmarks.harness import benchmark
from benchmarks.measuring import cpu_with_children, duration, peak_megabytes, timed
from edgeevo.core.model.wiring import Scaled, Wiring
from edgeevo.firmware_export.onnx.verify import session_for
from edgeevo.training.run_folder import RunFolder


@benchmark
def call_speed(bench):
    """The CPU time and memory of what users call on a policy, beside numpy and onnxruntime.

    The networks are dense, with two hidden layers of tanh. Each time is the best of three, after a
    first call that compiles. The C compiler's time counts, but its memory does not. numpy and
    onnxruntime get the bare layers, without the clips, scaling and check for faults of `act`.
    """
    sizes = bench.size((networks.USUAL_WIDTHS, networks.LARGE_WIDTHS), ((3, 2, 1), (3, 4, 1)))
    (few, usual), (many, large) = (call_costs(bench, widths) for widths in sizes)
    bench.table("Call", f"{few:,} links", f"{many:,} links", "Ratio", "Peak MB")
    for name, (short, little) in usual.items():
        long, much = large[name]
        memory = "" if name.startswith("the same") else f"{little:.1f}, {much:.1f}"
        bench.row(name, duration(short), duration(long), f"{long / short:.1f}", memory)


def call_costs(bench, widths):
    """Return the network's links, and each call's seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        links, calls = policy_calls(widths, Path(folder))
        return links, {
            name: (seconds_a_call(bench, call), peak_megabytes(call))
            for name, call in calls.items()
        }


def seconds_a_call(bench, call):
    """Return the best mean of three batches of calls, each long enough to time."""

    def mean(count):
        began = cpu_with_children()
        for _ in range(count):
            call()
        return (cpu_with_children() - began) / count

    call()
    count = 1
    while (first := mean(count)) * count < bench.size(0.02, 0.001):
        count *= 4
    return min([first, *(mean(count) for _ in range(bench.size(2, 0)))])


def in_numpy(layers, x):
    for weights, biases in layers:
        x = np.tanh(x @ weights + biases)
    return x


def policy_calls(widths, folder):
    """Return the links of a dense network, and each call on it by name."""
    rng, task = np.random.default_rng(0), ee.load_task("pendulum")
    layers = networks.random_layers(widths, rng)
    network, model = networks.layers_as_network(layers), folder / "layers.onnx"
    model.write_bytes(networks.layers_as_onnx(layers))
    session = session_for(model.read_bytes())

    def reading(labels):
        inputs = tuple(Scaled(index % len(labels), -8.0, 8.0) for index in range(network.inputs))
        return ee.Policy(Wiring(labels, inputs, task.action.stage()), network)

    policy = reading(networks.labels(network.inputs))
    on_pendulum = reading(networks.labels_of(task))
    seen = np.float32(rng.normal(size=(1000, network.inputs)))
    row, feed = seen[0], {"x0": seen[:1]}
    for theirs in in_numpy(layers, row), session.run(None, feed)[0]:
        assert np.allclose(policy.step([row]).values, theirs, atol=1e-5)
    return network.links, {
        "`policy.act`": lambda: policy.act(row),
        "the same layers in numpy": lambda: in_numpy(layers, row),
        "the same layers in onnxruntime": lambda: session.run(None, feed),
        "`policy.step`, 1,000 rows": lambda: policy.step(seen),
        "`save_policy`": lambda: ee.save_policy(policy, folder / "policy.json"),
        "`load_policy`": lambda: ee.load_policy(folder / "policy.json"),
        "`export_c`": lambda: ee.export_c(policy, folder),
        "`to_int16`, 1,000 recorded rows": lambda: ee.to_int16(policy, recording=seen),
        "`export_onnx`": lambda: ee.export_onnx(policy, folder),
        "`import_policy` of the layers' ONNX": lambda: ee.import_policy(model),
        "`evaluate`, 256 pendulum episodes": lambda: ee.evaluate(on_pendulum, task, episodes=256),
    }


@benchmark
def job_speed(bench):
    """The CPU time and memory of checkpoints, resuming, stress tests and reports.

    Time is that of one thread, after a first call that compiles, and memory is the peak of a
    further call. The resumed runs have used their budget, so they only load, save, validate and
    score.
    """
    usual, large = (job_costs(scale) for scale in bench.size((1, 10), (0.02, 0.04)))
    bench.table("Job", "Time", "Peak MB", "At ten times that size", "Peak MB")
    for name in usual:
        bench.row(name, *usual[name], *large[name])


def job_costs(scale):
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(Path(folder), scale).items():
            job()
            _, seconds = timed(job)
            costs[name] = duration(seconds), f"{peak_megabytes(job):.1f}"
    return costs


def jobs(folder, scale):
    """Return each job by name, at so many times the size that its name states."""

    def trained(task, population, generations):
        method, out = ee.Neat(population=population, pruning=0, plain=True), folder / task
        return ee.train(ee.load_task(task), method, generations=generations, out=out, threads=1)

    wide = trained("cartpole", round(1000 * scale), 3)
    long = trained("xor", 30, round(500 * scale))
    swung, pendulum = trained("pendulum", 100, 50), ee.load_task("pendulum")
    longer = dataclasses.replace(pendulum, max_steps=round(200 * scale))
    resume = partial(ee.resume, threads=1)
    report = partial(ee.write_report, stress=False, threads=1)
    stress = partial(ee.stress, swung.champion, pendulum, on=ee.Lanes(1))
    return {
        "checkpoint, 1,000 networks": checkpoint_job(wide),
        "checkpoint, 500 generations": checkpoint_job(long),
        "resume, 1,000 networks": partial(resume, wide.folder),
        "resume, 500 generations": partial(resume, long.folder),
        "stress test of `pendulum`, 200 episodes": partial(stress, episodes=round(200 * scale)),
        "report, 500 generations": partial(report, long.folder),
        "report, episodes of 200 steps": partial(report, swung.folder, task=longer, episodes=1000),
    }


def checkpoint_job(run):
    """Return a call that writes what training does every few seconds, but for new returns."""
    folder = RunFolder(run.folder)
    checkpoint, returns = folder.load()

    def save():
        folder.save(checkpoint, returns)
        folder.publish(run.champion, checkpoint.history, run.sizes)

    return save
