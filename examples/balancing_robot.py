"""A two-wheeled balancing robot, whose controller gets only the raw counts of its sensors.

They are two axes of an accelerometer, a gyro and a wheel encoder. The policy fuses them itself.

edgeevo run examples/balancing_robot.py --board uno --precision int16
"""

import math

import edgeevo as ee

GRAVITY = 9.81
ACCELEROMETER = 8192 / GRAVITY  # counts for 1 m/s^2: 16 bits over 4 g each way
GYRO = math.degrees(65.5)  # counts for 1 rad/s: 16 bits over 500 degrees a second each way
ENCODER = 1320 / math.tau  # counts for 1 rad of the wheels against the body


def reset(p, random):
    """Someone holds the robot still, a little off upright, and lets go."""
    return 0.0, 0.0, random.uniform(-0.15, 0.15), 0.0, 0.0, 0.0


def step(state, volts, p, random):
    place, speed, tilt, spin, _, _ = state
    torque = p.motor * (volts - p.back_emf * (speed / p.radius - spin))

    # The equations of motion of the wheels and of the body, solved for their accelerations.
    moment = p.mass * p.height
    total, inertia = p.mass + p.wheels, p.inertia + moment * p.height
    coupling = moment * math.cos(tilt)
    push = torque / p.radius + moment * math.sin(tilt) * spin**2
    twist = moment * GRAVITY * math.sin(tilt) - torque
    determinant = total * inertia - coupling**2
    acceleration = (inertia * push - coupling * twist) / determinant
    spin_up = (total * twist - coupling * push) / determinant

    speed, spin = speed + p.dt * acceleration, spin + p.dt * spin_up
    place, tilt = place + p.dt * speed, tilt + p.dt * spin
    reward = 1 / (1 + 10 * tilt**2 + 10 * place**2 + speed**2)
    return (place, speed, tilt, spin, acceleration, spin_up), reward, abs(tilt) > 0.6


def observe(state, p):
    """The accelerometer feels the robot's own acceleration too, so alone it gives a false tilt."""
    place, _, tilt, spin, acceleration, spin_up = state
    back = GRAVITY * math.sin(tilt) - acceleration * math.cos(tilt) - p.sensor_height * spin_up
    up = GRAVITY * math.cos(tilt) + acceleration * math.sin(tilt) - p.sensor_height * spin**2
    wheel = ENCODER * (place / p.radius - tilt)
    return counts(ACCELEROMETER * back), counts(ACCELEROMETER * up), counts(GYRO * spin), wheel


def counts(reading):
    return min(max(reading, -32768.0), 32767.0)


gyro = ee.Sum({"gyro": 1 / GYRO})  # in rad/s
tilt = ee.Complementary(ee.Atan2("accel_back", "accel_up"), gyro, time_constant=1.0)
task = ee.Task(
    reset,
    step,
    observe=observe,
    observations=[
        ee.Signal(name, "counts") for name in ("accel_back", "accel_up", "gyro", "wheel")
    ],
    inputs=[tilt, ee.SecondOrder(gyro, frequency=25), "wheel", ee.Rate("wheel", smoothing=0.02)],
    action=ee.Continuous(-12, 12, name="motors", unit="V"),
    success=lambda state, p: abs(state[2]) < 0.15 and abs(state[0]) < 0.3,
    hold=200,
    parameters={
        "mass": 0.8,  # kg, of the body
        "height": 0.08,  # m, from the axle to its centre of mass
        "inertia": 0.004,  # kg m^2, about that centre
        "wheels": 0.2,  # kg, with their inertia and the gears'
        "radius": 0.04,
        "motor": 0.06,  # N m / V, of both at a standstill
        "back_emf": 0.35,  # V s / rad
        "sensor_height": 0.05,
    },
    imperfections=ee.Imperfections(
        vary={"mass": 0.2, "height": 0.2, "motor": 0.2},
        noise={"accel_back": 250, "accel_up": 250, "gyro": 30},  # mostly the gears' vibration
        bias={"accel_back": 150, "gyro": 30},
        resolution=1,
        delay=0.5,
        pushes={"spin": 0.5},
        substeps=2,
    ),
    change_penalty=1.0,
    dt=0.01,
    max_steps=600,
)
