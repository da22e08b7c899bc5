"""Running the episodes that a report needs for its baselines, replays and stress test."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.policy import Policy
from edgeevo.report.page import Page
from edgeevo.report.sections import baselines
from edgeevo.report.sections.baselines import NamedPolicy, affordable_episodes, affordable_steps
from edgeevo.report.sections.replay import player_data, record_replay, scene_for
from edgeevo.report.sections.schedule import schedule_section
from edgeevo.report.sections.step_responses import step_responses
from edgeevo.report.sections.stress import sweep_charts
from edgeevo.sim.analysis.baselines import classical_controllers
from edgeevo.sim.analysis.stress import EPISODES, stress
from edgeevo.sim.evaluation import episode_count, scoring_seeds
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.job_traces.task import TraceTask
from edgeevo.sim.task import Task

BASELINE_EPISODES = 8  # for a task's own baselines, which are plain Python and may be slow
OTHER_SWEEPS, POINTS = 15, 5  # estimates of the sweeps besides the parameters', and their points
MIN_EPISODES = 20  # with fewer, a stress test or a baseline's design would depend on luck
DESIGN_TRIALS = 100  # an estimate of how many designs LQR or the PID scores before it chooses one
COLOURS = {"PID": "c2", "LQR": "c3"}
HOW_TO_FORCE = "`edgeevo report --episodes N` runs the episodes anyway."


@dataclass(frozen=True)
class EpisodeCollector:
    """Runs episodes of a task, and adds their results to a page."""

    page: Page
    task: Task
    episodes: int | None  # None means as many as are affordable
    on: Evaluator

    def fill(self, others: Mapping[str, Policy], *, with_stress: bool) -> None:
        """Add the baselines, replays and stress test. `others` are shown beside the policy."""
        given = [NamedPolicy("this policy", "c0", self.page.policy)]
        given += [NamedPolicy(name, "c1", policy) for name, policy in others.items()]
        if isinstance(self.task, TraceTask):
            self._add_schedule(self.task, given)
            if with_stress:
                self._add_stress_test(given)
        elif count := self.episodes or min(self._affordable(given), episode_count(self.task, 1000)):
            policies = given + self._classical()
            self._add_replays(given, self._add_baselines(policies, count))
            if self.task.loops or self.task.specifications.are_required:
                with self.page.noting("There are no step responses."):
                    self.page.steps = step_responses(policies, self.task, count, self._seed)
            if with_stress:
                self._add_stress_test(policies)
        else:
            self.page.notices.append(
                f"Episodes are slow, so there is no baseline and no stress test. {HOW_TO_FORCE}"
            )
            self._add_replays(given, {"An episode": int(scoring_seeds(self._seed, 1)[0])})

    @property
    def _seed(self) -> int:
        """The run's own seed, so that the episodes are those that gave its score."""
        return self.page.policy.origin.seed or 0

    @property
    def _always_safe(self) -> NamedPolicy:
        policy = baselines.safe_action_policy(self.page.policy, self.task)
        return NamedPolicy(baselines.ALWAYS_SAFE, "muted", policy)

    def _affordable(self, policies: list[NamedPolicy], rounds: int = 1) -> int:
        return min(affordable_episodes(each.policy, self.task, rounds) for each in policies)

    def _classical(self) -> list[NamedPolicy]:
        designed = []
        for name, design in classical_controllers(self.task, self.page.policy, self.on).items():
            if self.page.policy.origin.method == name.lower() and not self.page.other_plant:
                continue
            with self.page.noting(f"There is no {name} baseline."):
                slow = self._affordable([self._always_safe], DESIGN_TRIALS) < MIN_EPISODES
                if slow and not self.episodes:
                    raise InputError(f"Its design would be slow. {HOW_TO_FORCE}")
                designed.append(NamedPolicy(name, COLOURS[name], design()))
        return designed

    def _add_baselines(self, policies: list[NamedPolicy], count: int) -> dict[str, int]:
        """Add the baselines, and return the titles and seeds of the episodes to replay."""
        page, task, seeds = self.page, self.task, scoring_seeds(self._seed, count)
        page.results = [baselines.run_policy(policies[0], task, seeds, self.on)]
        for each in (*policies[1:], self._always_safe):
            with page.noting(f"There is no score for {each.name}."):
                page.results.append(baselines.run_policy(each, task, seeds, self.on))
        few = seeds[: self.episodes or BASELINE_EPISODES]
        for name in task.baselines:
            with page.noting(f"There is no score for {name}."):
                page.results.append(baselines.run_baseline(name, task, few))

        returns = page.results[0].returns
        if not np.ptp(returns):
            return {"An episode": int(seeds[0])}
        charted = [each for each in page.results if each.colour != "muted"]
        page.returns = baselines.returns_chart(charted)
        ranked = seeds[np.argsort(returns, kind="stable")].tolist()
        return {"Median episode": ranked[count // 2], f"Worst of {count:,}": ranked[0]}

    def _add_schedule(self, task: TraceTask, given: list[NamedPolicy]) -> None:
        """Add a job trace's baselines, and its schedules in place of a replay."""
        page, seeds = (
            self.page,
            scoring_seeds(self._seed, self.episodes or episode_count(task, 1000)),
        )
        page.results = [baselines.run_policy(each, task, seeds, self.on) for each in given]
        page.results += [baselines.run_baseline(name, task, seeds) for name in task.baselines]
        median = int(seeds[np.argsort(page.results[0].returns)[len(seeds) // 2]])
        policies = {each.name: each.policy for each in given}
        rules = {name: name for name in task.baselines}
        page.schedule = schedule_section(task, {**policies, **rules}, seeds, median)

    def _add_replays(self, given: list[NamedPolicy], starts: Mapping[str, int]) -> None:
        """Record the policy from each of the `starts`, and any other policy from the first."""
        page, task, first = self.page, self.task, next(iter(starts.values()))
        wanted = [(title, page.policy, seed) for title, seed in starts.items()]
        wanted += [(f"{name} (same start)", policy, first) for name, _, policy in given[1:]]
        page.replays = [
            record_replay(title, policy, task, seed, affordable_steps(policy, task))
            for title, policy, seed in wanted
        ]
        page.player_data = player_data(page.replays, page.policy.wiring, task)
        page.animated = bool(scene_for(task))

    def _add_stress_test(self, policies: list[NamedPolicy]) -> None:
        affordable = self._affordable(policies, POINTS * (len(self.task.parameters) + OTHER_SWEEPS))
        if not self.episodes and affordable < MIN_EPISODES:
            self.page.stress_is_slow = True
            return
        count, seed = self.episodes or min(affordable, EPISODES), self._seed
        for each in policies:
            with self.page.noting(f"There is no stress test of {each.name}."):
                result = stress(each.policy, self.task, episodes=count, seed=seed, on=self.on)
                self.page.stress_tests.append((each, result))
        self.page.sweep_charts = sweep_charts(self.page.stress_tests)
