"""avrdude flashes a simulated Uno. pyocd and arduino-cli are scripts that note their arguments."""

import json
import os
import struct
import sys
import threading
from pathlib import Path

import pytest
import serial
from serial.tools import list_ports
from support import rigs
from support.boards import cartpole_policy, need, need_board, usb_port
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.core.policy_file import load_policy, save_policy
from edgeevo.firmware_export.firmware.board import load_board
from edgeevo.firmware_export.firmware.flash import flash_tool
from edgeevo.firmware_export.firmware.link import build_firmware
from edgeevo.hil.emulation.process import pseudo_terminal
from edgeevo.hil.emulation.virtual_board import virtual_board
from edgeevo.hil.loop.board_evaluator import connect_to
from edgeevo.hil.protocol import serial_ports
from edgeevo.hil.protocol.transport import Link, LinkError, LinkTimeoutError
from edgeevo.workflows import flash as flashing

OLD, NEW = cartpole_policy(0), cartpole_policy(1)
MICROBIT_V1, MICROBIT_V2 = "9901000052374e450046100f", "9904360258824e4500568004"


def pyocd_with(target, name="ST NUCLEO-F401RE", load="pass"):
    """A script that lists one probe as `pyocd json --probes` does."""
    listed = {"status": 0, "boards": [{"unique_id": "066DFF", "info": name, "target": target}]}
    return f"if sys.argv[1] == 'json': print({json.dumps(listed)!r})\nelse: {load}"


def arduino_cli_with(uf2=b""):
    """A script that compiles to an empty ELF file, and to this UF2 file."""
    files = f"open('out/firmware.ino.elf', 'w'); open('out/firmware.ino.uf2', 'wb').write({uf2!r})"
    sizes = {"builder_result": {"executable_sections_size": [{"name": "text", "size": 1}]}}
    return f"if sys.argv[1] == 'compile': {files}; print({json.dumps(sizes)!r})"


def calls(log):
    return [json.loads(line)[0] for line in log.read_text().splitlines()]


def drive_with(folder, name, text):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return folder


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
    need(flash_tool(need_board("uno")))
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
    result = facts(capsys, "run", "xor", "--generations", 3, "--min-success", 0, *flags)
    assert (result["port"], result["mismatches"]) == (uno.port, 0)
    with connect_to(load_board("uno"), uno.port) as board:
        assert board.identity.policy_hash == load_policy(tmp_path).digest


def test_a_port_that_returns_under_another_name_is_found(
    policy, attached, fake_tool, tmp_path, capsys, monkeypatch
):
    """Another device of the same make takes the old name, and must hear nothing."""
    need_board("pi")
    log = fake_tool("pyocd", pyocd_with("stm32f401retx"))
    with pseudo_terminal() as (far, old_name), virtual_board("pi", NEW) as returned:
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
    arguments, files = json.loads(log.read_text().splitlines()[-1])
    assert arguments == ["load", "--no-wait", "--uid=066DFF", "firmware.hex"]
    assert "firmware.hex" in files


def test_without_a_socket_a_serial_number_finds_the_port_unless_it_is_shared(attached):
    port = serial_ports.Port("/dev/ttyUSB0", serial_number="0001")
    attached.append(usb_port("/dev/ttyUSB1", "10c4:ea60", "0001"))
    assert serial_ports.find_again(port) == "/dev/ttyUSB1"
    attached.append(usb_port("/dev/ttyUSB2", "10c4:ea60", "0001"))
    assert serial_ports.find_again(port) is None


def test_a_drive_gets_the_file_and_a_board_that_keeps_its_old_policy_fails(
    policy, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(flashing, "RESTART_SECONDS", 0)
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
    with pseudo_terminal() as (_, port):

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
    """pyocd prints its reason on standard output, and only the outcome on standard error."""
    load = "print('No connected debug probe matches'); sys.exit('No target device available')"
    fake_tool("pyocd", pyocd_with("stm32f401retx", load=load))
    with pseudo_terminal() as (_, port):
        attached.append(usb_port(port, "0483:374b", "066DFF"))
        error = refusal(capsys, "flash", policy, "--board", "stm32f4", "--port", port)
    assert f"pyocd could not flash {port}:\nNo connected debug probe matches\nNo target" in error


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
    assert uploading[:-1] == ["upload", "--fqbn", fqbn, f"--port={board.port}", "--input-dir"]
    assert Path(uploading[-1]).is_absolute()  # for Teensy's loader
    assert files == ["firmware.ino.elf"]


def test_control_lines_have_the_boards_levels_before_the_port_opens(tmp_path, monkeypatch):
    file = tmp_path / "camera.toml"
    file.write_text('fqbn = "esp32:esp32:esp32cam"\ndtr = false\nrts = false\nbaud = 57600')
    seen, real_open = [], serial.Serial.open

    def note_and_open(port):
        seen.append((port.dtr, port.rts, port.baudrate))
        real_open(port)

    def hang_up(*_):
        raise LinkTimeoutError

    monkeypatch.setattr(serial.Serial, "open", note_and_open)
    monkeypatch.setattr(serial.Serial, "write", hang_up)
    for name in ("uno", str(file)):
        with pseudo_terminal() as (_, port), pytest.raises(LinkTimeoutError):
            connect_to(load_board(name), port)
    assert seen == [(True, True, 115_200), (False, False, 57_600)]


def test_a_microbit_v2_is_not_taken_for_a_v1(policy, attached, fake_tool, tmp_path, capsys):
    log = fake_tool("pyocd")
    drive = drive_with(tmp_path / "MICROBIT", "DETAILS.TXT", f"Unique ID: {MICROBIT_V2}\r\n")
    with pseudo_terminal() as (_, port):
        command = "flash", policy, "--board", "microbit", "--port", port
        assert "ID 9904" in refusal(capsys, *command, "--drive", drive)
        attached.append(usb_port(port, "0d28:0204", MICROBIT_V2))
        assert "ID 9904, but --board microbit means the BBC micro:bit V1" in refusal(
            capsys, *command
        )
        assert facts(capsys, "boards")["ports"][0]["boards"] == []
    assert not log.exists()
    assert not (drive / "firmware.hex").exists()


def test_a_drive_must_be_that_of_the_ports_own_board(policy, attached, tmp_path, capsys):
    drive = drive_with(tmp_path / "MICROBIT", "DETAILS.TXT", f"Unique ID: {MICROBIT_V1}\r\n")
    with pseudo_terminal() as (_, port):
        attached.append(usb_port(port, "0d28:0204", "9900000031864e4500444018"))
        flags = "--board", "microbit", "--port", port, "--drive", drive
        assert "belong to two boards" in refusal(capsys, "flash", policy, *flags)
    assert not (drive / "firmware.hex").exists()


def test_another_nucleo_is_not_flashed(policy, attached, fake_tool, tmp_path, capsys):
    log = fake_tool("pyocd", pyocd_with("stm32l476rgtx", "ST NUCLEO-L476RG"))
    drive = drive_with(tmp_path / "NODE_L476RG", "DETAILS.TXT", "Version: 0221\r\n")
    drive_with(drive, "MBED.HTM", '<meta content="0; url=http://mbed.org/device/?code=07650221"/>')
    with pseudo_terminal() as (_, port):
        attached.append(usb_port(port, "0483:374b", "066DFF"))
        command = "flash", policy, "--board", "stm32f4", "--port", port
        assert "ST NUCLEO-L476RG" in refusal(capsys, *command)
        assert "ID 0765" in refusal(capsys, *command, "--drive", drive)
    assert calls(log) == [["json", "--probes"]]
    assert not (drive / "firmware.bin").exists()


PICO = "rp2040:rp2040:rpipico"
PICO_UF2 = struct.pack("<8I", 0x0A324655, 0x9E5D5157, 0x2000, 0x1000_0000, 256, 0, 1, 0xE48BFF56)


@pytest.fixture
def pico(fake_tool, tmp_path):
    """The drive of a new Pico, with a compiler for it."""
    fake_tool("arduino-cli", arduino_cli_with(PICO_UF2.ljust(512, b"\0")))
    return drive_with(tmp_path / "RPI-RP2", "INFO_UF2.TXT", "Model: RP2\nBoard-ID: RPI-RP2\n")


def test_a_new_pico_is_flashed_through_its_drive_and_greeted_on_its_new_port(
    policy, attached, pico, tmp_path, capsys, monkeypatch
):
    pico_2 = drive_with(tmp_path / "RP2350", "INFO_UF2.TXT", "Board-ID: RP2350\n")
    command = "flash", policy, "--board", PICO
    assert "BOOTSEL" in refusal(capsys, *command)
    assert "RP2350, but --board rpipico" in refusal(capsys, *command, "--drive", pico_2)
    assert not (pico_2 / "firmware.ino.uf2").exists()

    need_board("pi")
    with pseudo_terminal() as (_, other), virtual_board("pi", NEW) as board:
        old, new = usb_port(other, "2e8a:000a", "A"), usb_port(board.port, "2e8a:000a", "B")
        copy = pico / "firmware.ino.uf2"
        monkeypatch.setattr(list_ports, "comports", lambda: [old, new] if copy.exists() else [old])
        assert facts(capsys, *command, "--drive", pico)["port"] == board.port
    assert copy.read_bytes().startswith(PICO_UF2)


def test_rig_build_says_that_it_flashed_a_drive(pico, tmp_path, capsys):
    flags = "--board", PICO, "--drive", str(pico), "--out", str(tmp_path / "rig")
    assert main(["rig", "build", rigs.__file__, *flags]) == 0
    assert "Flashed" in capsys.readouterr().out and (pico / "firmware.ino.uf2").exists()


def test_a_rigs_drive_may_be_named_by_a_string(pico, tmp_path):
    ee.build_rig(rigs.slider, tmp_path / "rig", PICO, drive=str(pico))
    assert (pico / "firmware.ino.uf2").read_bytes().startswith(PICO_UF2)


@pytest.mark.parametrize(
    ("name", "usb", "options"),
    [
        ("esp32c3", "303a:1001", ":CDCOnBoot=cdc"),
        ("esp32s3:PSRAM=opi", "303a:1001", ",CDCOnBoot=cdc"),
        ("esp32s3", "10c4:ea60", ""),  # the socket with a USB-to-UART bridge
        ("esp32s3:CDCOnBoot=default", "303a:1001", ""),
        ("XIAO_ESP32C3", "303a:1001", ""),
    ],
)
def test_an_esp32_answers_on_the_usb_socket_that_it_is_flashed_through(
    name, usb, options, policy, attached, fake_tool, capsys
):
    log = fake_tool("arduino-cli", arduino_cli_with() + "\nelse: sys.exit('stop')")
    with pseudo_terminal() as (_, port):
        attached.append(usb_port(port, usb))
        refusal(capsys, "flash", policy, "--board", f"esp32:esp32:{name}", "--port", port)
    assert [call[2] for call in calls(log)] == [f"esp32:esp32:{name}{options}"] * 2


@pytest.mark.parametrize(
    ("typed", "listed"),
    [
        ("COM3", "COM3"),
        ("com3", "COM3"),
        (r"\\.\COM12", "COM12"),
        ("/dev/tty.usbmodem1101", "/dev/cu.usbmodem1101"),
    ],
)
def test_a_port_of_windows_or_macos_is_known_by_any_of_its_names(
    typed, listed, attached, fake_tool, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(serial.Serial, "open", lambda port: None)
    (tmp_path / "COM3").touch()  # as it seems to exist on Windows
    fake_tool("arduino-cli")
    attached.append(usb_port(listed, "2341:0043", "7573"))
    place = flashing.require_flashable(load_board("uno"), typed)
    assert (place.device, place.serial_number) == (listed, "7573")


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("FileNotFoundError(2, 'Das System kann die Datei nicht finden.', None, 2)", "no port"),
        ("PermissionError(13, 'Zugriff verweigert', None, 5)", "is busy"),
    ],
)
def test_windows_errors_get_their_advice_in_any_language(cause, advice, attached, monkeypatch):
    def fail_as_serialwin32_does(port):
        raise serial.SerialException(f"could not open port 'COM3': {cause}")

    monkeypatch.setattr(serial.Serial, "open", fail_as_serialwin32_does)
    with pytest.raises(LinkError, match=advice):
        Link("COM3")


def test_the_arduino_ides_avrdude_is_found_and_given_its_configuration(
    fake_tool, tmp_path, monkeypatch
):
    need_board("uno")
    firmware, log = build_firmware(NEW, load_board("uno")), fake_tool("avrdude")
    copy = tmp_path / "Arduino15/packages/arduino/tools/avrdude/8.0.0-arduino1"
    (copy / "etc").mkdir(parents=True)
    (copy / "etc/avrdude.conf").touch()
    (tmp_path / "bin").rename(copy / "bin")
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    flashing.flashers.flash_through_port(firmware, "COM3", "")
    assert calls(log)[0][:2] == ["-C", str(copy / "etc/avrdude.conf")]


def test_a_board_file_may_have_a_name_in_capitals(tmp_path):
    (tmp_path / "X.TOML").write_text('fqbn = "a:b:c"\nusb = ["2E8A:000A"]')
    assert load_board(str(tmp_path / "X.TOML")).usb == ("2e8a:000a",)


def test_a_binary_is_not_copied_over_a_bootloader(policy, tmp_path, capsys):
    board = tmp_path / "behind.toml"
    board.write_text(
        'cpu = "cortex-m4f"\nport_file = "uart.c"\ndrive_file = "firmware.bin"\n'
        "flash = { start = 0x0800_4000, size = 65536 }\nram = { start = 0, size = 65536 }"
    )
    drive = drive_with(tmp_path / "NODE", "DETAILS.TXT", "Version: 0221")
    flags = "--board", board, "--port", "COM3", "--drive", drive
    assert "over any bootloader" in refusal(capsys, "flash", policy, *flags)


def test_a_chip_that_pyocd_lacks_gets_the_command_for_its_pack(policy, attached, fake_tool, capsys):
    load = "sys.exit('Target type stm32f401retx not recognized.')"
    fake_tool("pyocd", pyocd_with("stm32f401retx", load=load))
    with pseudo_terminal() as (_, port):
        attached.append(usb_port(port, "0483:374b", "066DFF"))
        error = refusal(capsys, "flash", policy, "--board", "stm32f4", "--port", port)
    assert "pyocd pack install stm32f401retx" in error


def test_out_keeps_a_users_own_firmware_and_nothing_is_flashed(
    policy, attached, fake_tool, tmp_path, capsys
):
    log = fake_tool("pyocd", pyocd_with("stm32f401retx"))
    (tmp_path / "firmware.hex").write_text(":00000001FF\n")
    with pseudo_terminal() as (_, port):
        attached.append(usb_port(port, "0483:374b", "066DFF"))
        flags = "--board", "stm32f4", "--port", port, "--out", tmp_path
        assert "did not write it" in refusal(capsys, "flash", policy, *flags)
    assert (tmp_path / "firmware.hex").read_text() == ":00000001FF\n"
    assert calls(log) == [["json", "--probes"]]


def test_a_board_file_with_a_misspelled_choice_gets_the_right_one(tmp_path, capsys):
    (tmp_path / "x.toml").write_text('fqbn = "a:b:c"\nflasher = "PyOCD"')
    assert "Did you mean 'pyocd'?" in refusal(capsys, "flash", "--board", tmp_path / "x.toml")
