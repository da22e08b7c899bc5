import math

import numpy as np
import pytest

import edgeevo as ee
from edgeevo.sim.logs import parse_columns, read_logs

NAN = math.nan


def reset(p, random):
    return 0.0, 0.0


def step(state, volts, p, random):
    return (state[0] + p.dt * state[1], state[1] + p.dt * volts), 0.0, False


def motor(turn=math.tau):
    signals = [ee.Signal("angle", "rad", turn=turn), ee.Signal("speed", "rad/s")]
    action = ee.Continuous(-9, 9, name="drive", unit="V")
    return ee.Task(reset, step, action=action, observations=signals, dt=0.1, max_steps=9)


TASK = motor()


def read(text, folder, task=TASK, **columns):
    (folder / "log.csv").write_text(text)
    return ee.read_log(folder / "log.csv", task, columns)


def test_rows_that_are_on_time_keep_their_values_and_a_gap_stays_empty(tmp_path):
    log = read("Time (ms),angle,speed,drive\n50,1,4,7\n152,2,,8\n349,3,6,9\n", tmp_path)
    np.testing.assert_equal(log.observations, [[1, 4], [2, NAN], [NAN, NAN], [3, 6]])
    assert log.actions.ravel().tolist() == [7, 8, 8, 9]


def test_a_row_for_each_message_at_uneven_epoch_times_is_resampled(tmp_path):
    times = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.04, 200)) - 0.02
    times[0] = 0
    rows = [(t, f"{math.degrees(5 * t) % 360},{t},") for t in times] + [(1.025, ",,4"), (2, ",,-2")]
    text = "".join(f"{1.7e9 + t:.6f},{cells}\n" for t, cells in sorted(rows))
    log = read(f"__time,/angle [deg],/speed,/motor/data.0\n{text}", tmp_path, drive="/motor/data.0")
    grid = 0.1 * np.arange(int(times[-1] / 0.1) + 1)
    np.testing.assert_allclose(log.observations, np.c_[5 * grid, grid], atol=1e-4)
    expected = np.r_[[0] * 10, 3, [4] * 9, [-2] * (len(grid) - 20)]
    np.testing.assert_allclose(log.actions.ravel(), expected, atol=1e-4)


def test_an_absent_observation_or_time_is_told_of(tmp_path):
    with pytest.warns(UserWarning, match="'speed', taken as not measured|0.1 s apart") as told:
        log = read("angle,drive\n1,2\n2,3\n", tmp_path)
    assert len(told) == 2
    np.testing.assert_equal(log.observations, [[1, NAN], [2, NAN]])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("0,0,0,0\n0.2,0,0,0\n0.1,0,0,0", "line 4: the time goes back"),
        ("0,0,0,0\n100,0,0,0\n200,0,0,0", "100 s apart.*time \\(ms\\)"),
        ("1,0,0,0\n1,0,0,0\n1,0,0,0\n2,0,0,0", "more digits"),
        ("0,0,0,0\n.1,0,0,0\n.2,0,0,0\n1e9,0,0,0", "pause ends at line 5"),
        ("0,0,0,0\n0.1,0,0,255", "'drive' from 0 to 255"),
        ("0,0,0,\n0.1,0,0,", "no number under 'drive'"),
        ("0,3.1,0,0\n0.1,-3.1,0,0", "turn=6.283"),
        ("0,0,0,0", "two rows"),
    ],
)
def test_a_log_that_cannot_be_right_is_refused(rows, words, tmp_path):
    with pytest.raises(ee.InputError, match=words):
        read(f"t,angle,speed,drive\n{rows}\n", tmp_path, motor(turn=0))


@pytest.mark.parametrize("header", ["t,angle,speed,u\n", "t,a,b,drive\n", "a,b,c,d\n", ""])
def test_a_missing_column_is_never_guessed(header, tmp_path):
    with pytest.raises(ee.InputError, match=r"--column '(drive|angle)=COLUMN'"):
        read(f"{header}0,1,2,3\n0.1,1,2,3\n", tmp_path)


@pytest.mark.filterwarnings("ignore:.*no column 'time'")
def test_a_folder_stands_for_its_episodes_even_if_they_store_no_names(tmp_path):
    (tmp_path / "episodes").mkdir()
    for number in (10, 9):
        seen, received = np.full((3, 2), number / 10), [True, False, True]
        episode = {"observations": seen, "actions": [[1], [1], [2]], "received": received}
        np.savez(tmp_path / f"episodes/{number}.npz", **episode, ending="limit")
    stuck = {name: rows[:1] for name, rows in episode.items()}
    np.savez(tmp_path / "episodes/11.npz", **stuck, ending="stuck")
    first, second = read_logs([tmp_path], TASK)
    np.testing.assert_equal(first.observations, [[0.9, 0.9], [NAN, NAN], [0.9, 0.9]])
    assert (second.name, second.actions.ravel().tolist()) == ("10.npz", [1, 1, 2])


def test_flags_map_each_name_once():
    assert parse_columns(["a = x=1*2", "b=y"]) == {"a": "x=1*2", "b": "y"}
    for flags in (["a"], ["a=x", "a=y"]):
        with pytest.raises(ee.InputError):
            parse_columns(flags)
