"""avrdude flashes a simulated Uno. pyocd and arduino-cli are scripts that note their arguments."""

import json
import os
import sys
import threading

import pytest
import serial
from boards import cartpole_policy, need, need_board, usb_port
from commands import facts, refusal
from serial.tools import list_ports

from edgeevo.cli import main
from edgeevo.core.policy_file import load_policy, save_policy
from edgeevo.firmware_export.board import load_board
from edgeevo.firmware_export.firmware import build_firmware
from edgeevo.firmware_export.flashers import flasher
from edgeevo.hil import ports
from edgeevo.hil.child import terminal
from edgeevo.hil.device import connect_to
from edgeevo.hil.link import SilenceError
from edgeevo.hil.virtual import virtual_board
from edgeevo.workflows import flash as flashing

OLD, NEW = cartpole_policy(0), cartpole_policy(1)


@pytest.fixture
def policy(tmp_path):
    save_policy(NEW, tmp_path / "policy.json")
    return tmp_path / "policy.json"


@pytest.fixture
def attached(monkeypatch):
    listed = []
    monkeypatch.setattr(list_ports, "comports", lambda: list(listed))
    return listed


@pytest.fixture
def fake_tool(tmp_path, monkeypatch):
    """Installs a script, and gives the file in which it notes each call and its folder's files."""

    def install(name, body=""):
        script, log = tmp_path / "bin" / name, tmp_path / f"{name}.log"
        script.parent.mkdir(exist_ok=True)
        note = f"print(json.dumps([sys.argv[1:], os.listdir()]), file=open({str(log)!r}, 'a'))"
        script.write_text(f"#!{sys.executable}\nimport json, os, shutil, sys\n{note}\n{body}")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")
        return log

    return install


@pytest.fixture
def uno():
    need(flasher(need_board("uno")))
    with virtual_board("uno", OLD) as board:
        yield board


def test_avrdude_flashes_through_the_bootloader_and_hil_then_passes(uno, policy, capsys):
    flags = "--board", "uno", "--port", uno.port, "--precision", "int16", "--max-loss", 1
    assert f"holds the policy {OLD.digest.hex()}" in refusal(capsys, "hil", policy, *flags)
    flashed = facts(capsys, "flash", policy, *flags)
    assert flashed["policy_hash"] not in (OLD.digest.hex(), NEW.digest.hex())
    tested = facts(capsys, "hil", policy, *flags, "--episodes", 5)
    assert (tested["mismatches"], tested["flash_bytes"]) == (0, flashed["flash_bytes"])
    assert tested["steps"] > 40


def test_flashed_without_a_policy_a_board_takes_any_by_upload(uno, policy, capsys):
    flags = "--board", "uno", "--port", uno.port
    assert facts(capsys, "flash", *flags)["policy_hash"] == ""
    tested = facts(capsys, "hil", policy, "--port", uno.port, "--episodes", 2)
    assert (tested["uploaded"], tested["mismatches"]) == (True, 0)


def test_run_with_a_port_flashes_what_it_trained(uno, tmp_path, capsys):
    flags = "--board", "uno", "--port", uno.port, "--out", tmp_path, "--threads", 1
    result = facts(capsys, "run", "xor", "--generations", 3, *flags)
    assert (result["port"], result["mismatches"]) == (uno.port, 0)
    with connect_to(load_board("uno"), uno.port) as board:
        assert board.identity.policy_hash == load_policy(tmp_path).digest


def test_a_port_that_returns_under_another_name_is_found(
    policy, attached, fake_tool, tmp_path, capsys, monkeypatch
):
    """Another device of the same make takes the old name, and must hear nothing."""
    need_board("pi")
    log = fake_tool("pyocd")
    with terminal() as (far, old_name), virtual_board("pi", NEW) as returned:
        attached.append(usb_port(old_name, "0483:374b", "066DFF", "1-2:1.2"))
        flash_through_port = flashing.flashers.flash_through_port

        def flash_and_vanish(*arguments):
            flash_through_port(*arguments)
            attached[:] = [usb_port(old_name, "0483:374b", "OTHER", "1-3:1.2")]
            back = usb_port(returned.port, "0483:374b", "066DFF", "1-2:1.2")
            threading.Timer(0.3, attached.append, [back]).start()

        monkeypatch.setattr(flashing.flashers, "flash_through_port", flash_and_vanish)
        result = facts(capsys, "flash", policy, "--board", "stm32f4", "--port", old_name)
        os.set_blocking(far, False)
        with pytest.raises(BlockingIOError):
            os.read(far, 1)
    assert (result["port"], result["policy_hash"]) == (returned.port, NEW.digest.hex())
    arguments, files = json.loads(log.read_text())
    assert arguments == ["load", "--no-wait", "--uid=066DFF", "firmware.hex"]
    assert "firmware.hex" in files


def test_without_a_socket_a_serial_number_finds_the_port_unless_it_is_shared(attached):
    port = ports.Port("/dev/ttyUSB0", serial_number="0001")
    attached.append(usb_port("/dev/ttyUSB1", "10c4:ea60", "0001"))
    assert ports.find_again(port) == "/dev/ttyUSB1"
    attached.append(usb_port("/dev/ttyUSB2", "10c4:ea60", "0001"))
    assert ports.find_again(port) is None


def test_a_drive_gets_the_file_and_a_board_that_keeps_its_old_policy_fails(
    policy, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(flashing, "RETURN_SECONDS", 0)
    drive = tmp_path / "MICROBIT"
    drive.mkdir()
    (drive / "DETAILS.TXT").touch()
    (drive / "FAIL.TXT").write_text("The transfer timed out.\n")
    with virtual_board("microbit", OLD) as board:
        flags = "--board", "microbit", "--port", board.port, "--drive", str(drive)
        assert main(["flash", str(policy), *flags]) == 1
    error = capsys.readouterr().err
    assert f"holds the policy {OLD.digest.hex()}" in error
    assert "The transfer timed out." in error
    expected = build_firmware(NEW, load_board("microbit")).files["firmware.hex"]
    assert (drive / "firmware.hex").read_bytes() == expected


def test_nothing_is_flashed_that_was_not_clearly_named(
    policy, attached, fake_tool, tmp_path, capsys
):
    need_board("uno")
    logs = fake_tool("pyocd"), fake_tool("avrdude")
    with terminal() as (_, port):

        def flash(board, *flags, port=port):
            return refusal(capsys, "flash", policy, "--board", board, "--port", port, *flags)

        assert "no USB serial number" in flash("stm32f4")
        assert "not a board's USB drive" in flash("stm32f4", "--drive", tmp_path)
        assert "not flashed through a USB drive" in flash("uno", "--drive", tmp_path)
        assert "export pi" in flash("pi")
        assert "There is no port" in flash("uno", port=tmp_path / "ttyACM9")
        assert "Cannot open the port" in flash("uno", port=policy)
        assert "--port" in refusal(capsys, "flash", policy, "--board", "uno")
        assert "--board" in refusal(capsys, "run", "xor", "--port", port, "--out", tmp_path / "run")
        attached.append(usb_port(port, "0d28:0204", "9900"))
        assert "microbit, not stm32f4" in flash("stm32f4")
    assert not any(path.exists() for path in (*logs, tmp_path / "firmware.bin", tmp_path / "run"))


def test_a_flashers_complaint_is_passed_on(policy, attached, fake_tool, capsys):
    fake_tool("pyocd", "sys.exit('Target type stm32f401retx not recognized')")
    with terminal() as (_, port):
        attached.append(usb_port(port, "0483:374b", "066DFF"))
        error = refusal(capsys, "flash", policy, "--board", "stm32f4", "--port", port)
    assert f"pyocd could not flash {port}:\nTarget type" in error


def test_any_board_of_arduino_cli_is_built_and_uploaded_by_it(policy, fake_tool, capsys):
    sizes = [{"name": "text", "size": 281_000}, {"name": "data", "size": 21_000}]
    report = json.dumps({"builder_result": {"executable_sections_size": sizes}})
    build = (
        "assert os.path.exists(sys.argv[7] + '/src/policy.c'); open('out/firmware.ino.elf', 'w')"
    )
    log = fake_tool("arduino-cli", f"if sys.argv[1] == 'compile': {build}; print({report!r})")
    fqbn = "esp32:esp32:esp32s3:CDCOnBoot=cdc"
    with virtual_board("stm32f4", NEW) as board:
        result = facts(capsys, "flash", policy, "--board", fqbn, "--port", board.port)
    assert (result["board"], result["flash_bytes"]) == ("esp32s3", 281_000)
    (compiling, _), (uploading, files) = map(json.loads, log.read_text().splitlines())
    assert compiling[:3] == ["compile", "--fqbn", fqbn]
    assert uploading == ["upload", "--fqbn", fqbn, f"--port={board.port}", "--input-dir", "."]
    assert files == ["firmware.ino.elf"]


def test_control_lines_have_the_boards_levels_before_the_port_opens(tmp_path, monkeypatch):
    file = tmp_path / "camera.toml"
    file.write_text('fqbn = "esp32:esp32:esp32cam"\ndtr = false\nrts = false\nbaud = 57600')
    seen, real_open = [], serial.Serial.open

    def note_and_open(port):
        seen.append((port.dtr, port.rts, port.baudrate))
        real_open(port)

    def hang_up(*_):
        raise SilenceError

    monkeypatch.setattr(serial.Serial, "open", note_and_open)
    monkeypatch.setattr(serial.Serial, "write", hang_up)
    for name in ("uno", str(file)):
        with terminal() as (_, port), pytest.raises(SilenceError):
            connect_to(load_board(name), port)
    assert seen == [(True, True, 115_200), (False, False, 57_600)]
