import csv
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from edgeevo.core.errors import InputError
from edgeevo.core.files.log_file import read_columns

NAMES = "angle", "motor speed"


def read(text, folder, names=NAMES, **options):
    (folder / "log.csv").write_bytes(text.encode())
    return read_columns(folder / "log.csv", names, "log", by_position=True, **options)


def rows_of(table):
    return np.column_stack(list(table.values.values())).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4000\n",
        "1,5;-2\r\n3;4000",
        "1.5 -2\n  3   4e3\n",
        "Motor_Speed\tANGLE\n-2\t1.5\n4000\t3\n",
        "\ufeffsep=;\nangle;motor speed\n1,5;-2\n;\n\n3;4.000,0\n",
        'angle,motor speed\n"1,5","\u22122"\n"3,0","4 000"\n',
        'angle,motor speed,note\n1.5,-2,"a;b,\nc"\n3,"4,000.0",\n',
        "Rig 2\nRate,100\n\ntime,angle,motor speed,\n#N/A,1.5,-2,\n12:00:01,3,4000,\n",
        "angle,motor speed\n-,-\n1.5,-2\n3,4000\n",
        "# angle,motor speed\n1.5,-2\n# a remark\n3,4000\n",
        "__time,/angle,/motor_speed\n0,1.5,-2\n__time,/angle,/motor_speed\n0,3,4000\n",
        "angle,motor speed\n1.5,-2,,\n3,4000\n",
        '"angle", "motor speed"\n"1.5", "-2"\n+3., 4E+3\n',
        "Log of angle and motor speed\nangle,motor speed\n1.5,-2\n3,4000\n",
        "12:00:01.120 -> angle,motor speed\n12:00:01.120 -> 1.5,-2\n12:00:01.153 -> 3,4000\n",
        "ed:7\nmotor speed:-2,angle:1.5\nmotor speed:4000,angle:3\n",
        "angle = 1,5; motor speed = -2\nangle = 3; motor speed = 4000\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_numbers(text, tmp_path):
    assert rows_of(read(text, tmp_path)) == [[1.5, -2], [3, 4000]]


@pytest.mark.parametrize(
    "header", ["angle (rad),motor speed [1/(s)]", "angle,motor speed\n[rad],[1/(s)]"]
)
def test_units_are_read_from_the_header(header, tmp_path):
    table = read(f"{header}\n1,2\n", tmp_path)
    assert (rows_of(table), [*table.units.values()]) == ([[1, 2]], ["rad", "1/(s)"])


@pytest.mark.parametrize("header", ["", "angle,motor speed\n"])
def test_a_missing_value_is_nan_and_keeps_its_row(header, tmp_path):
    values = rows_of(read(f"{header}#N/A,1\n2,\n#DIV/0!,NaN\n", tmp_path))
    np.testing.assert_equal(values, [[math.nan, 1], [2, math.nan], [math.nan, math.nan]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Angle,ANGLE,motor speed\n1,2,3\n", "line 1: it is not clear which column is 'angle'"),
        ("angle (deg),angle (rad),motor speed\n1,2,3\n", "line 1: it is not clear"),
        ("rpm,angle\n1,2\n", "line 1: the header lacks 'motor speed'"),
        (
            "t,angle,rpm\n0,1,2\n",
            "line 1: the header lacks 'motor speed'. It has 't', 'angle', 'rpm'",
        ),
        ("angle;motor speed\n1;2\n1,234;5\n", "line 3: 1,234 could be about 1 or 1234"),
        ("angle;motor speed\n1.234;5\n", "line 2: 1.234 could be"),
        ("angle;motor speed\n1,5;2\n1.5;2\n", "line 3: '1.5' under 'angle' is not a number"),
        ("angle,motor speed\n1,5,2,5\n", "line 2: rows have 2 cells here, and this one has 4"),
        ("angle,motor speed\n1,2\n3\n", "line 3: rows have 2 cells"),
        ('angle,motor speed,note\n1,2,"open\n3,4,\n', "Is a quote left open"),
        ("angle,motor speed\n1,2\n\n3,ovf\n", "line 4: 'ovf' under 'motor speed'"),
        ("1,2x\n3,4\n", "line 1: this is neither a header nor a row of numbers"),
        ('angle,motor speed,note\n1,2,"a\nb"\n3,4\n', "line 4: rows have 3 cells"),
        ("angle:1,motor speed:2\nmotor speed:3,angle:4\n", "line 2: 'angle' is not where"),
        ("angle,motor speed\n01/02/2024,2\n", "line 2: .* Write dates as 2024-01-31"),
        ("angle,motor speed\n2024-02-01,2\n2024-02-30,2\n", "line 3: this date does not exist"),
        ("", "needs rows of numbers"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused_with_its_line(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(text, tmp_path)


def test_names_that_differ_only_in_case_are_matched_exactly(tmp_path):
    assert rows_of(read("T,t\n20,1\n", tmp_path, ("t", "T"))) == [[1, 20]]
    with pytest.raises(InputError, match="not clear"):
        read("T,x\n20,1\n", tmp_path, ("t", "T"))


def test_other_names_are_read_by_position_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'a', 'b' of .* are read as 'angle', 'motor speed'"):
        assert rows_of(read("a,b\n1,2\n", tmp_path)) == [[1, 2]]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(st.floats(), st.floats()), max_size=5),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, mark, tmp_path_factory):
    rows, path = [*rows, (0.5, 1.0)], tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        cells = [[repr(value).replace(".", mark) for value in row] for row in rows]
        csv.writer(file, delimiter=separator).writerows([NAMES, *cells])
    np.testing.assert_equal(rows_of(read_columns(path, NAMES, "log")), rows)


def test_a_boards_messages_and_a_last_line_that_was_cut_off_are_left_out(tmp_path):
    with pytest.warns(UserWarning, match="left out: 2, from line 3"):
        table = read("angle,motor speed\n1,2\nMotor enabled\n3,4\n5.1", tmp_path)
    assert (rows_of(table), table.lines.tolist()) == ([[1, 2], [3, 4]], [2, 4])


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("2001-09-09 01:46:40.25", 1e9 + 0.25),
        ("2001-09-09T03:46:40+02:00", 1e9),
        ("01:02:03,5", 3723.5),
        ("2-00:00:01", 172801),
    ],
)
def test_dates_and_times_are_read_as_seconds(cell, seconds, tmp_path):
    table = read(f"angle;motor speed\n{cell};1\n;2\n", tmp_path)
    np.testing.assert_allclose(table.converted("angle", "s"), [seconds, math.nan], 0, 1e-6)


@pytest.mark.parametrize(
    ("header", "unit", "factor"),
    [
        ("angle_deg", "rad", math.pi / 180),
        ("angle (RPM)", "deg/s", 6),
        ("angle [mm/s]", "m/min", 0.06),
        ("angle (degC)", "°C", 1),
        ("angle", "rad", 1),
    ],
)
def test_units_are_converted(header, unit, factor, tmp_path):
    table = read(f"{header},motor speed\n1,2\n", tmp_path)
    assert table.converted("angle", unit) == pytest.approx([factor])


def test_columns_are_mapped_and_scaled_by_name_or_number(tmp_path):
    columns = {"angle": "q*-2", "motor speed": "angle"}
    table = read("angle,q (mV)\n1,3\n", tmp_path, columns=columns)
    assert (rows_of(table), table.units["angle"]) == ([[-6, 1]], "")
    numbered = {"angle": "3", "motor speed": "1"}
    assert rows_of(read("5,6\n1,2,3\n4,5,6\n", tmp_path, columns=numbered)) == [[3, 1], [6, 4]]
    with pytest.raises(InputError, match="Did you mean 'angle'"):
        read("a\n1\n", tmp_path, columns={"angel": "a"})


def test_an_alias_serves_only_where_the_name_is_absent_and_it_is_the_only_one(tmp_path):
    options = {"names": ("x", "time"), "optional": ["time"], "aliases": {"time": ("t", "stamp")}}
    assert rows_of(read("t,x,time\n1,2,3\n", tmp_path, **options)) == [[2, 3]]
    assert rows_of(read("t,x,T\n1,2,3\n", tmp_path, **options)) == [[2, 1]]
    assert rows_of(read("y,x,T\n1,2,3\n", tmp_path, **options)) == [[2]]
    with pytest.raises(InputError, match="not clear which column is 'time'"):
        read("t,x,stamp\n1,2,3\n", tmp_path, **options)


def test_arrays_are_read_from_mat_and_npz_files(tmp_path):
    matrix = np.arange(6).reshape(3, 2)
    savemat(tmp_path / "log.mat", {"run": {"angle": [7, 8, 9]}, "u": matrix.T, "note": "x"})
    np.savez(tmp_path / "log.npz", **{"run.angle": [7, 8, 9], "u": matrix, "short": [1, 2]})
    columns = {"angle": "run.angle", "motor speed": "u[1]"}
    for path in tmp_path.iterdir():
        table = read_columns(path, NAMES, "log", columns=columns)
        assert rows_of(table) == [[7, 1], [8, 3], [9, 5]]
    with pytest.raises(InputError, match="'short' has 2"):
        read_columns(tmp_path / "log.npz", NAMES, "log", columns=columns | {"angle": "short"})
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:150])
        with pytest.raises(InputError, match="Cannot read"):
            read_columns(path, NAMES, "log", columns=columns)
