"""The JSON keys and summary rows on a PID's gains, baselines, specifications and failures."""

from dataclasses import asdict

from edgeevo.cli.output import Rows
from edgeevo.core.policy import Policy
from edgeevo.sim.analysis.baselines import GOOD_SUCCESS, Baselines, classical_baselines
from edgeevo.sim.analysis.diagnosis.api import Diagnosis, diagnose
from edgeevo.sim.analysis.pid import gains_of, mixing_matrix
from edgeevo.sim.analysis.step_response import StepInfo, step_info
from edgeevo.sim.evaluators.processes import evaluator_for
from edgeevo.sim.task import Task
from edgeevo.training.run import Run

Facts = dict[str, object]


def describe_run(run: Run, threads: int | None) -> tuple[Facts, Rows]:
    """Compare a champion with PID and LQR, and judge it, on the episodes that gave its score.

    A low-budget run has no episodes to spare, and gets nothing.
    """
    policy, task, episodes = run.champion, run.task, run.score.episodes
    if run.total_episodes:
        return {}, _next_step(run, Diagnosis())
    seed = policy.origin.seed or 0
    parts = [describe_gains(policy, task)] if policy.origin.method == "pid" else []
    with evaluator_for(task, threads) as on:
        scores = classical_baselines(task, policy, episodes=episodes, seed=seed, on=on)
        diagnosis = diagnose(policy, task, score=run.score, seed=seed, on=on)
    scores.pop(policy.origin.method.upper(), None)  # it is that controller itself
    parts.append(describe_baselines(scores))
    if task.specifications.are_required:
        parts.append(describe_steps(step_info(policy, task, episodes=episodes, seed=seed)))
    parts.append(describe_diagnosis(run, diagnosis))
    facts = {key: value for own, _ in parts for key, value in own.items()}
    return facts, [row for _, rows in parts for row in rows]


def describe_diagnosis(run: Run, diagnosis: Diagnosis) -> tuple[Facts, Rows]:
    """Say how a run has failed and why, or else what to try next."""
    rows = [("Failed", diagnosis.failure)] if diagnosis.failure else []
    rows += [("Why", text) for text in diagnosis.causes.values()]
    return {"diagnosis": asdict(diagnosis)}, rows + _next_step(run, diagnosis)


def _next_step(run: Run, diagnosis: Diagnosis) -> Rows:
    if diagnosis.causes.keys() - {"ignored_input"}:  # a sound policy may ignore an input too
        return []
    if run.score.success is not None and run.score.success < GOOD_SUCCESS:
        return [("Next", f"`edgeevo evaluate {run.folder} --stress` may show why it fails")]
    longer = (
        f"`edgeevo resume {run.folder} --generations {4 * run.generations}` searches for longer"
    )
    return [("Next", longer)] if diagnosis.failure else []


def describe_baselines(scores: Baselines) -> tuple[Facts, Rows]:
    """Describe each baseline's score, and the policy's lead over it."""
    rows = []
    for name, score in scores.items():
        rows.append((name, str(score)))
        if name in scores.leads:
            rows.append(("", str(scores.leads[name])))
    rows += [(name, f"Left out. {reason}") for name, reason in scores.left_out.items()]
    means = {name: score.mean for name, score in scores.items()}
    leads = {name: lead.as_dict() for name, lead in scores.leads.items()}
    waits = {name: score.waits.as_dict() for name, score in scores.items() if score.waits}
    facts: Facts = {"baselines": means, "leads": leads, "left_out": scores.left_out}
    return facts | ({"baseline_waits": waits} if waits else {}), rows


def describe_steps(info: StepInfo) -> tuple[Facts, Rows]:
    """Describe each measurement, and give the verdict if any is required."""
    rows = []
    for each in info.measurements:
        median, most, worst = (each.text(each.reached_by(x)) for x in (0.5, info.share, 1))
        spread = f"median {median}, in {100 * info.share:g}% of episodes {most}, worst {worst}"
        text = median if median == worst else spread
        text += f"; required: {each.requirement}" if each.requirement else ""
        rows.append((each.name[0].upper() + each.name[1:], text))
    if info.required:
        rows.append(("Met" if info.passed else "Not met", info.verdict))
    if not info.met.all():
        rows.append(("", "An episode that misses them is no success, and loses reward."))
    return {"step_info": info.as_dict()}, rows


def describe_gains(policy: Policy, task: Task) -> tuple[Facts, Rows]:
    """Describe a tuned PID in the units of the task's signals and actuators."""
    gains, mixing, actuators = gains_of(policy, task), mixing_matrix(task), policy.wiring.action
    units = {label.name: label.unit for label in policy.wiring.observations}
    rows = []
    for loop, own, weights in zip(task.loops, gains.loops, mixing.T, strict=True):
        out, measured = actuators.labels[(weights != 0).argmax()].unit, units[loop.measured]
        measured = f"({measured})" if {*measured} & {*" /"} else measured or (out and "unit")
        terms = [
            f"Kp {own.kp:.4g}{_unit(out, measured)}",
            f"Ki {own.ki:.4g}{_unit(out, f'({measured} s)' if measured else 's')}",
            f"Kd {own.kd:.4g}{_unit(f'{out} s'.strip(), measured)}",
            f"Kff {own.kff:.4g}{_unit(out, measured)}",
        ]
        times = f"Ti {own.kp / own.ki:.4g} s, Td {own.kd / own.kp:.4g} s"
        rows.append((f"PID of {loop.measured}", ", ".join(terms)))
        rows.append(
            ("", f"{times}; the rate's filter has a time constant of {own.filter_time:.3g} s")
        )
    offsets = list(zip(actuators.labels, gains.offsets, strict=True))
    rows += [(f"Offset of {a.name}", f"{offset:.4g}{_unit(a.unit, '')}") for a, offset in offsets]
    rows.append(
        ("Command", "offset + Kp error + Ki integral - Kd rate of the signal + Kff setpoint")
    )
    loops = zip(task.loops, gains.loops, strict=True)
    facts = {
        "loops": {loop.measured: own._asdict() for loop, own in loops},
        "offsets": {label.name: offset for label, offset in offsets},
    }
    return {"gains": facts}, rows


def _unit(above: str, below: str) -> str:
    """Return a quotient of units to follow a number. Either may be empty."""
    text = f"{above or 1}/{below}" if below else above
    return text and f" {text}"
