"""Measures a controller's step responses and signals, and judges them by the specifications."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array, Ints, Seeds
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import LARGEST
from edgeevo.core.policy import Controller, Policy
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.compatibility import require_playable
from edgeevo.sim.evaluation import episode_count, scoring_seeds
from edgeevo.sim.plants import specification_table as table
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.step_metrics import ERROR, LOOP_ROWS, SETPOINT, SIZE
from edgeevo.sim.rollout.python_loop import RolloutStep, rollout_steps
from edgeevo.sim.specifications import BOUNDS, NOTHING_REQUIRED, Limit
from edgeevo.sim.task import Task

_UNITS = {"overshoot": "%", "rise_time": "s", "settling_time": "s"}  # the rest have their signal's


class Measurement(NamedTuple):
    """One metric of one signal, in each episode."""

    metric: str
    signal: str
    unit: str
    values: F64Array  # NaN where no step was measured, and infinite if it never rose or settled
    limit: float | None

    @property
    def name(self) -> str:
        """The metric and the signal, in words."""
        joint = " " if self.metric in BOUNDS else " of "
        return self.metric.replace("_", " ") + joint + self.signal

    @property
    def missed(self) -> Bools:
        """Whether each episode missed the limit."""
        if self.limit is None:
            return np.zeros(len(self.values), bool)
        limit = Limit(self.metric, self.signal, self.limit)
        return table.sign_of(limit) * self.values > table.largest_allowed(limit)

    @property
    def requirement(self) -> str:
        """The limit in words, or an empty string."""
        side = "least" if self.metric == "lowest" else "most"
        return "" if self.limit is None else f"at {side} {self.text(self.limit, 6)}"

    def reached_by(self, share: float) -> float:
        """Return the value that this share of the measured episodes is no worse than."""
        values = self.values[~np.isnan(self.values)]
        sign = -1 if self.metric == "lowest" else 1
        if not len(values):
            return np.nan
        return sign * float(np.quantile(sign * values, share, method="inverted_cdf"))

    def text(self, value: float, digits: int = 3) -> str:
        """Format a value with its unit."""
        if np.isnan(value):
            return "not measured"
        if np.isinf(value):
            return "no rise" if self.metric == "overshoot" else "never"
        number = f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
        return f"{number}{'' if self.unit in ('', '%') else ' '}{self.unit}"


@dataclass(frozen=True)
class StepInfo:
    """A controller's step metrics and bounded signals over some episodes.

    `info["overshoot"]` is an array with a value for each episode. With several loops, name the
    signal too: `info["overshoot", "temp"]`.

    Attributes:
        measurements: The four metrics of each loop, and then each bound.
        share: The share of episodes that must meet the specifications.
        step_sizes: The size of each episode's last step, by the loop's measured signal.
    """

    measurements: tuple[Measurement, ...]
    share: float
    step_sizes: dict[str, F64Array]

    def __getitem__(self, key: str | tuple[str, str]) -> F64Array:
        metric, signal = (key, None) if isinstance(key, str) else key
        found = [m for m in self.measurements if m.metric == metric and signal in (None, m.signal)]
        if len(found) != 1:
            names = [repr((each.metric, each.signal)) for each in self.measurements]
            raise InputError(f"{key!r} is not one measurement. {suggest(repr(key), names)}")
        return found[0].values

    @property
    def required(self) -> list[Measurement]:
        """The measurements that have a limit."""
        return [each for each in self.measurements if each.limit is not None]

    @property
    def met(self) -> Bools:
        """Whether each episode met every specification."""
        return ~np.logical_or.reduce([each.missed for each in self.measurements])  # type: ignore[no-any-return]

    @property
    def passed(self) -> bool:
        """Whether enough episodes met them. A limit that was never measured is not met."""
        return not self._unmeasured and bool(self.met.mean() >= self.share)

    @property
    def verdict(self) -> str:
        """How many episodes met the specifications, and which were missed, in sentences."""
        if self._unmeasured:
            return (
                f"The {self._unmeasured[0].name} is required, but no episode had a step to "
                "measure. Check the loop's setpoint, duration and smallest_step."
            )
        text = (
            f"It meets the specifications in {self.met.sum():,} of {len(self.met):,} episodes, and "
            f"must in at least {100 * self.share:g}%."
        )
        if self.passed:
            return text
        missed = [each for each in self.required if each.missed.any()]
        counts = (f"{m.name} ({m.requirement}) in {m.missed.sum():,}" for m in missed)
        worst = max(missed, key=lambda each: each.missed.sum())
        hint = _no_rise_hint(worst) or self._small_steps_hint(worst)
        return f"{text} It misses: {', '.join(counts)}.{hint}"

    @property
    def _unmeasured(self) -> list[Measurement]:
        return [each for each in self.required if np.isnan(each.values).all()]

    def _small_steps_hint(self, worst: Measurement) -> str:
        if worst.metric not in _UNITS:
            return ""
        sizes = self.step_sizes[worst.signal]
        small = float(np.quantile(sizes[worst.missed], 0.9))
        if small >= np.median(sizes):
            return ""
        return f" Most are steps under {small:.2g}, which the loop's smallest_step can leave out."

    def as_dict(self) -> dict[str, object]:
        """Return it as `--json` gives it. A time that is never reached is null there."""
        measurements = [
            {
                "metric": each.metric,
                "signal": each.signal,
                "unit": each.unit,
                "median": each.reached_by(0.5),
                "at_share": each.reached_by(self.share),
                "worst": each.reached_by(1),
                "limit": each.limit,
                "missed": int(each.missed.sum()),
            }
            for each in self.measurements
        ]
        verdict = {"met": float(self.met.mean()), "share": self.share, "passed": self.passed}
        return {"episodes": len(self.met), **verdict, "measurements": measurements}


def _no_rise_hint(worst: Measurement) -> str:
    count = np.isinf(worst.values).sum() if worst.metric == "overshoot" else 0
    if 2 * count < worst.missed.sum():
        return ""
    return f" In {count:,} of those, {worst.signal} does not rise to 90% of a step."


def step_info(
    policy: Controller, task: Task, *, episodes: int | None = None, seed: int = 0
) -> StepInfo:
    """Measure overshoot, rise time, settling time and steady error, and judge the specifications.

    The definitions are those of python-control's `step_info`, with the setpoint as the final value.

    ```python
    info = ee.step_info(run.champion, task)
    print(info["overshoot"].max())
    assert info.passed, info.verdict
    ```

    Args:
        policy: A policy, or what `to_int16` makes of one.
        task: A task with `loops` or `specifications`.
        episodes: How many episodes to play. The default is that of `evaluate`.
        seed: With the same seed, `evaluate` plays the same episodes.
    """
    if not task.loops and not task.specifications.are_required:
        raise InputError(
            "There is nothing to measure. Say which signal follows which setpoint: "
            "Task(..., loops=[ee.Loop('temp', 'setpoint')])."
        )
    task.backend.refresh_if_edited()
    if isinstance(policy, Policy):
        require_playable(policy, task)
    seeds = scoring_seeds(seed, episode_count(task, 1000) if episodes is None else episodes)
    last = _last_words(policy, _measured(task), seeds)
    signals = compile_plant(task).signals
    bounds = table.bounds_of(task, signals)
    limits = {each[:2]: each.value for each in table.limits_of(task, bounds)}
    units = {each.name: each.unit for each in signals} | {b.limit.signal: b.unit for b in bounds}
    measurements = tuple(
        Measurement(
            metric,
            signal,
            _UNITS.get(metric, units[signal]),
            np.where(last[row] == -np.inf, np.nan, -last[row] if metric == "lowest" else last[row]),
            limits.get((metric, signal)),
        )
        for (metric, signal), row in table.measurement_rows(task, bounds).items()
    )
    sizes = zip(task.loops, np.abs(last[_loop_rows(task) + SIZE]), strict=True)
    by_signal = {loop.measured: each for loop, each in sizes}
    return StepInfo(measurements, task.specifications.share, by_signal)


def step_response(policy: Controller, task: Task, seed: int) -> tuple[F64Array, F64Array]:
    """Return the setpoints and the true signals in an episode, each as `[loop, period]`."""
    rows, steps = _loop_rows(task), _steps(policy, _measured(task), np.array([seed], np.uint64))
    words = np.hstack([step.result.words for step in steps]).view(np.float64)
    setpoints = np.hstack([words[rows + SETPOINT, :1], words[rows + SETPOINT]])
    return setpoints, setpoints - np.hstack([words[rows + SIZE, :1], words[rows + ERROR]])


@task_cache(8)
def _measured(task: Task) -> Task:
    """Return a task whose plant has the wrapper, which a limit that always holds gives it."""
    if task.specifications.are_required:
        return task
    return task.with_specifications(NOTHING_REQUIRED, steady_error=LARGEST, penalty=0)


def _loop_rows(task: Task) -> Ints:
    return table.first_row(task) + LOOP_ROWS * np.arange(len(task.loops))


def _last_words(policy: Controller, task: Task, seeds: Seeds) -> F64Array:
    """Return the plant's `words` at the end of each episode, as `[row, episode]`."""
    last = np.zeros((compile_plant(task).handle.rows, len(seeds)), np.uint64)
    for first in range(0, len(seeds), LANES):
        for step in _steps(policy, task, seeds[first : first + LANES]):
            if (ended := step.result.ended).any():
                last[:, first + step.episodes[ended]] = step.result.words[:, ended]
    return last.view(np.float64)


def _steps(policy: Controller, task: Task, seeds: Seeds) -> Iterator[RolloutStep]:
    states = np.tile(policy.new_state(), (len(seeds), 1))

    def act(_: int, episodes: Ints, observations: F32Array) -> Any:
        decisions = policy.step(observations, states[episodes])
        states[episodes] = decisions.next_state
        return decisions.action

    return rollout_steps(task, seeds.tolist(), act)
