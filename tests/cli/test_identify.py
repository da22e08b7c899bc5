"""The flags of `identify`. tests/sim/test_fitted_file.py follows a fit from log to policy."""

from support.commands import refusal


def test_the_working_folder_is_refused_as_the_fitted_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "must end in .toml" in refusal(capsys, "identify", "pendulum", "log.csv", "--out", ".")
