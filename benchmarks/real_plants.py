"""Equations and first guesses for four real plants with public logs, and where those logs are."""

import math
import warnings

import edgeevo as ee
from benchmarks.harness import ROOT

DATA = ROOT.parent / "shared" / "data"


def _task(step, start, observations, action, dt, steps, **parameters):
    """Return a task that has no goal, and observes the first numbers of its state."""
    count = len(observations)
    return ee.Task(
        lambda p, random: start,
        step,
        observe=lambda state, p: state[:count],
        reward=lambda before, action, after, p: 0.0,
        observations=observations,
        action=action,
        parameters=parameters,
        dt=dt,
        max_steps=steps,
    )


def _heat(state, power, p, random):
    sensor, heater = state
    passed = p.Ub * (heater - sensor)
    heater += p.dt * (p.Ua * (22.2 - heater) - passed + 0.032 * power) / p.CH
    return (sensor + p.dt * passed / p.CS, heater), False


def _pump(state, volts, p, random):
    """Both tanks overflow at 10, and a share of the upper one's spill falls into the lower."""
    lower, upper = max(state[0], 0.0), max(state[1], 0.0)
    outflow = p.k1 * math.sqrt(upper + 1e-6) - p.k5 * upper
    upper += p.dt * (p.k4 * volts - outflow)
    spilled = max(upper - 10, 0.0)
    lower += p.dt * (outflow * p.k2 / p.k1 - p.k3 * math.sqrt(lower + 1e-6) + p.k6 * lower)
    return (min(lower + p.spill * spilled, 10.0), upper - spilled), False


def _drive(state, force, p, random):
    position, speed = state
    speed += p.dt * (force - p.Fv * speed - p.Fc * math.tanh(speed / 0.001) - p.load) / p.M
    return (position + p.dt * speed, speed), False


def _swing(state, volts, p, random):
    """Lagrange's equations of a Furuta pendulum, whose angle is 0 when it hangs."""
    arm, angle, arm_spin, spin = state
    sin, cos = math.sin(angle), math.cos(angle)
    turning, coupling = p.arm_inertia + p.inertia * sin**2, p.coupling * cos
    on_arm = p.motor * volts - p.arm_damping * arm_spin - p.dry * math.tanh(arm_spin / 0.3)
    on_arm += sin * spin * (p.coupling * spin - 2 * p.inertia * cos * arm_spin)
    on_pendulum = sin * (p.inertia * cos * arm_spin**2 - p.weight) - p.damping * spin
    share = p.dt / (turning * p.inertia - coupling**2)
    arm_spin += share * (p.inertia * on_arm - coupling * on_pendulum)
    spin += share * (turning * on_pendulum - coupling * on_arm)
    return (arm + p.dt * arm_spin, angle + p.dt * spin, arm_spin, spin), False


TCLAB = _task(
    *(_heat, (22.2, 22.2), ["T1"], ee.Continuous(0, 100, name="Q1"), 1.0, 1000),
    **{"Ua": 0.1, "Ub": 0.05, "CH": 3.0, "CS": 1.0},
)
TANKS = _task(
    *(_pump, (5.0, 5.0), ["level"], ee.Continuous(0, 10, name="pump"), 4.0, 1024),
    **{"k1": 0.05, "k2": 0.05, "k3": 0.05, "k4": 0.05, "spill": 0.5, "k5": 0.0, "k6": 0.0},
)
EMPS = _task(
    *(_drive, (0.0, 0.0), ["position"], ee.Continuous(-400, 400, name="force"), 0.001, 1000),
    **{"M": 40.0, "Fv": 100.0, "Fc": 10.0, "load": 0.0},
)
FURUTA = _task(  # the guesses are from the rig's CAD model and its motor's data sheet
    *(_swing, (0.0, 0.0, 0.0, 0.0), ["arm", ee.Signal("pendulum", "rad", turn=math.tau)]),
    *(ee.Continuous(-6, 6, name="motor"), 0.004, 1500),
    **{"arm_inertia": 8.0e-4, "inertia": 1.06e-4, "coupling": 8.86e-5, "weight": 9.29e-3},
    **{"motor": 6.46e-3, "arm_damping": 1.7e-3, "dry": 0.0, "damping": 1.8e-5},
)


def tclab_log():
    return ee.read_log(DATA / "tclab/tclab_sine_test_5min_period.csv", TCLAB)


def tanks_log(part):
    """Return the log "Est" or "Val"."""
    columns = {"level": f"y{part}", "pump": f"u{part}"}
    with warnings.catch_warnings(action="ignore"):  # that the file has no times
        return ee.read_log(DATA / "cascaded-tanks/dataBenchmark.csv", TANKS, columns)


def emps_log(name):
    return ee.read_log(DATA / f"emps/{name}.mat", EMPS, {"position": "qm", "force": "vir*35.15"})


def furuta_log(volts):
    columns = {"time": "__time", "motor": "/effort_control/data.0"}
    columns |= {"arm": "/joint_states/joint0/position", "pendulum": "/joint_states/joint1/position"}
    return ee.read_log(DATA / f"furuta/hardware_sin_response_{volts}V_1s.csv", FURUTA, columns)
