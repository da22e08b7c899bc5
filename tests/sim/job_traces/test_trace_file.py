import gzip

import numpy as np
import pytest
from support.job_traces import random_jobs, swf_line, write_swf

import edgeevo as ee
from edgeevo.sim.job_traces import trace_file
from edgeevo.sim.job_traces.trace_file import read_trace

JOBS = random_jobs(0, 40)


def rows(trace):
    return trace.jobs[["arrival", "duration", "requested", "size"]].tolist()


def test_every_form_of_file_gives_the_same_jobs(tmp_path):
    text = write_swf(tmp_path / "plain.swf", JOBS, processors=64).read_text()
    (tmp_path / "packed.swf.gz").write_bytes(gzip.compress(text.encode()))
    odd = "; Gr\xfc\xdfe\n; MaxNodes: 8\n\n" + text.replace(" ", "\t").rstrip()
    (tmp_path / "windows.SWF").write_bytes(odd.replace("\n", "\r\n").encode("latin-1"))
    table = [f"{n:g};ann;{1000 * d:.0f};{r:g};{a + 1e9:.0f}" for a, d, r, n in JOBS]
    header = "CPUs;User;Duration (ms);Time limit;Submit"
    (tmp_path / "table.csv").write_text("\n".join([header, *table]))
    traces = {file.name: read_trace(file) for file in tmp_path.iterdir()}
    for name, trace in traces.items():
        assert rows(trace) == list(map(tuple, JOBS)) and not trace.left_out
        assert trace.processors == (0 if name == "table.csv" else 64)
    assert len({trace.digest for trace in traces.values()}) == 1


def test_missing_values_and_cancelled_jobs(tmp_path):
    special = [
        swf_line(1e6 + 3, 30, 60, 2, status=5),  # cancelled as it ran, and out of order
        swf_line(1e6, 20, -1, 2),
        swf_line(1e6 + 1, 20, 40, -1, requested_size=3),
        swf_line(1e6 + 2, 70, 60, 1),  # past its limit
        swf_line(1e6, -1, 60, -1, status=5, requested_size=4),  # cancelled as it waited
        swf_line(-1, 20, 40, 1),
        swf_line(1e6, 20, 40, -1),
        swf_line(1e6, 10, 40, 1, status=2),  # a part of another job
    ]
    path = write_swf(tmp_path / "jobs.swf", JOBS)
    path.write_text(path.read_text() + "\n".join(special))
    trace = read_trace(path)
    expected = [(1e6, 20, 20, 2), (1e6 + 1, 20, 40, 3), (1e6 + 2, 60, 60, 1), (1e6 + 3, 30, 60, 2)]
    assert (rows(trace)[40:], trace.left_out) == (expected, 3)


@pytest.mark.parametrize("chunk", [200, trace_file.CHUNK])
@pytest.mark.parametrize(
    "line",
    [
        "7 12 -1 5",
        swf_line(1, 2, 3, 4) + " 9",
        swf_line(1, 2, 3, 4).replace("2", "2x"),
        swf_line(1, np.nan, 3, 4),
        swf_line(1, 2, 3, 0.5),
        swf_line(1e300, 2, 3, 4),
        "\0" * 30,
    ],
)
def test_a_damaged_line_is_named(tmp_path, monkeypatch, line, chunk):
    monkeypatch.setattr(trace_file, "CHUNK", chunk)
    path = write_swf(tmp_path / "jobs.swf", JOBS)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:25], "", line, *lines[25:]]))
    with pytest.raises(ee.InputError, match=r"jobs\.swf, line 27: "):
        ee.load_task(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.swf", b"; MaxProcs: 4\n", "has 0 jobs"),
        ("a.swf", None, "Cannot read the trace"),
        ("a.swf.gz", b"1 2 3", "not a whole gzip"),
        ("a.swf.gz", gzip.compress(bytes(100), mtime=0)[:-9], "not a whole gzip"),
        ("a.csv", b"arrival,size\n1,2\n", "duration"),
        ("a.csv", b"arrival,duration,size\n1,2,3\n2,x,3\n", "line 3"),
    ],
)
def test_other_faults_are_explained(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ee.InputError, match=message):
        ee.load_task(tmp_path / name)
