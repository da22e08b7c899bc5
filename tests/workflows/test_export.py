import json
import re
import shutil
import subprocess
import sys

import onnx
import pytest
from support.export_samples import accumulator, dense, pass_through, sign_of_input
from support.samples import random_policy

from edgeevo.cli import main
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.policy_file import save_policy
from edgeevo.firmware_export.c import unrolled
from edgeevo.firmware_export.onnx import export as onnx_export
from edgeevo.workflows.export import export_c, export_onnx

FILES = {"c": ["policy.h", "policy.c", "CMakeLists.txt"], "onnx": ["policy.onnx"]}


@pytest.fixture
def command(tmp_path):
    """`edgeevo export`, of a run folder into `out`."""
    save_policy(random_policy(0, action="commands", recurrent=True), tmp_path / "run/policy.json")
    return lambda form, *flags: main(
        ["export", form, str(tmp_path / "run"), "--out", str(tmp_path / "out"), *flags]
    )


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def wrong_exporters(monkeypatch):
    literal, model = unrolled.literal, onnx_export.onnx_model
    other = random_policy(0, action="commands", recurrent=True)
    other.network.bias[:] += 0.001
    monkeypatch.setattr(unrolled, "literal", lambda value: literal(value * 1.000001))
    monkeypatch.setattr(onnx_export, "onnx_model", lambda _, name: model(other, name))


@pytest.mark.parametrize("form", FILES)
def test_command_writes_checked_files(form, command, tmp_path, capsys):
    assert command(form, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["checked"] is True
    assert facts["files"] == [str(tmp_path / "out" / file) for file in FILES[form]]
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(FILES[form])


def test_name_reaches_the_files_and_the_code(command, tmp_path, capsys):
    assert command("c", "--name", "left_wheel") == 0
    assert "the host's bits" in capsys.readouterr().out
    assert "int left_wheel_step(" in (tmp_path / "out/left_wheel.h").read_text()


@pytest.mark.parametrize("form", FILES)
def test_a_bad_name_is_bad_input(form, command, tmp_path, capsys):
    assert command(form, "--name", "../up") == 2
    assert "'../up' cannot name an export" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("wrong_exporters")
@pytest.mark.parametrize("form", FILES)
def test_a_mismatch_fails_and_writes_nothing(form, command, tmp_path, capsys):
    assert command(form) == 1
    assert "disagrees with the host" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("export", "file"),
    [(export_c, "policy.h"), (export_c, "policy.c"), (export_onnx, "policy.onnx")],
)
def test_a_users_own_file_is_kept(export, file, tmp_path):
    theirs = onnx.ModelProto(ir_version=7, producer_name="pytorch").SerializeToString()
    content = theirs if export is export_onnx else b"/* Mine; it calls edgeevo's export. */\n"
    (tmp_path / file).write_bytes(content)
    with pytest.raises(InputError, match=f"{file} exists, and edgeevo did not write it"):
        export(sign_of_input(), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {file: content}


@pytest.mark.parametrize("export", [export_c, export_onnx])
def test_an_earlier_export_is_replaced(export, tmp_path):
    def contents(policy, folder):
        return [path.read_bytes() for path in export(policy, tmp_path / folder).files]

    before = contents(sign_of_input(), "déjà vu")
    assert before != contents(pass_through(), "déjà vu") == contents(pass_through(), "fresh")


def test_a_file_in_place_of_the_folder_is_bad_input(command, tmp_path, capsys):
    (tmp_path / "out").touch()
    assert command("c") == 2
    assert re.search("Cannot write .*out", capsys.readouterr().err)


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize("policy", [accumulator(), random_policy(1, action="masked", grids=True)])
def test_without_a_compiler_a_virtual_board_checks(policy, tmp_path):
    result = export_c(policy, tmp_path, "rig")
    assert result.checked
    assert "virtual stm32f4" in result.evidence


def test_a_compiler_that_does_not_work_gives_way_to_the_board(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", shutil.which("false"))
    assert "virtual stm32f4" in export_c(sign_of_input(), tmp_path).evidence


@pytest.mark.usefixtures("no_compiler", "wrong_exporters")
def test_the_virtual_board_finds_a_mismatch(tmp_path):
    with pytest.raises(CheckError, match="on a virtual stm32f4, disagrees with the host"):
        export_c(accumulator(), tmp_path)


@pytest.mark.usefixtures("no_compiler")
def test_with_neither_the_files_are_unchecked(command, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert command("c", "--json") == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["checked"] is False
    assert "Install gcc or clang" in err
    assert "[emulator]" in err
    assert (tmp_path / "out/policy.c").exists()


def test_int16_reports_its_loss(tmp_path, capsys):
    save_policy(dense((4, 8, 2), "tanh"), tmp_path / "policy.json")
    command = [str(tmp_path), "--out", str(tmp_path), "--precision", "int16", "--task", "cartpole"]
    assert main(["export", "c", *command, "--goal", "size", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["checked"] is True
    assert facts["loss"] == pytest.approx(1 - facts["score"] / facts["float_score"])
    assert "Form: int16, arrays" in (tmp_path / "policy.h").read_text()
    assert main(["export", "onnx", *command]) == 2


def test_too_big_is_refused_with_the_numbers(tmp_path):
    with pytest.raises(InputError, match="need 1,756 bytes of flash, and there are 1,000"):
        export_c(dense((6, 16, 16, 3), "relu"), tmp_path, flash_bytes=1000)


def test_an_onnx_export_does_not_wait_for_the_whole_onnx_package(command, tmp_path):
    program = (
        "import sys, edgeevo as ee; assert ee.export_onnx(ee.load_policy('run'), 'out').checked;"
        "assert 'ml_dtypes' not in sys.modules;"
        "import onnx; onnx.checker.check_model('out/policy.onnx', full_check=True)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
