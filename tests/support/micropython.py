"""Runs exports in a real MicroPython: the Unix port, whose floats and integers have 64 bits."""

import ast
import contextlib
import json
import os
import re
import select
import subprocess

import numpy as np

from edgeevo.firmware_export.firmware.external_tools import Tool
from support.boards import need

MICROPYTHON = Tool("micropython", "Install conda-forge's.")
MICROBIT_FIRMWARE = Tool("/usr/share/firmware-microbit-micropython/firmware.hex", "", "file")

# Floats travel as their bits, so that neither printing nor parsing rounds them.
PLAY = """
import json, struct, sys
from policy import Policy
def floats(bits): return [struct.unpack("<f", struct.pack("<I", each))[0] for each in bits]
def bits(x): return x if isinstance(x, int) else struct.unpack("<I", struct.pack("<f", x))[0]
played = []
for episode in json.load(sys.stdin):
    policy = Policy()
    for observation, state in episode:
        at_reset = hasattr(policy, "_interrupt") and not any(state)  # it then holds the safe action
        for index, value in enumerate(() if at_reset else floats(state)):
            policy.state[index] = value
        action, fault = policy.step(floats(observation))
        played.append([fault, [bits(x) for x in action], [bits(x) for x in policy.state]])
print(json.dumps(played))
"""


def run(folder, script, given=None):
    """Return what a script prints as JSON."""
    need(MICROPYTHON)
    command = ["micropython", "-X", "heapsize=16M", "-c", script]
    done = subprocess.run(
        command, cwd=folder, input=json.dumps(given).encode(), capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def play(folder, source, observations, states=None):
    """Return the faults, actions and states `[episode * step]`, with floats as their bits.

    With `states`, each step starts from the given one.
    """
    (folder / "policy.py").write_text(source, encoding="utf-8")
    states = np.zeros((*observations.shape[:2], 0), np.float32) if states is None else states
    bits = (each.view(np.uint32).tolist() for each in (observations, states))
    episodes = [list(zip(*episode, strict=True)) for episode in zip(*bits, strict=True)]
    return map(np.array, zip(*run(folder, PLAY, episodes), strict=True))


class Wrapping(ast.NodeTransformer):
    """Passes the result of each operation, and each float literal, through `narrow`."""

    def visit_BinOp(self, operation):
        return ast.Call(ast.Name("narrow"), [self.generic_visit(operation)], [])

    def visit_UnaryOp(self, operation):
        signed_integer = isinstance(getattr(operation.operand, "value", None), int)
        return operation if signed_integer else self.visit_BinOp(operation)

    def visit_Constant(self, constant):
        return self.visit_BinOp(constant) if isinstance(constant.value, float) else constant

    def visit_AugAssign(self, update):
        value = self.visit(ast.BinOp(update.target, update.op, update.value))
        return ast.Assign([update.target], value, lineno=0)


def with_single_floats(source):
    """Return the module with every float rounded to single, as on a Pico or an ESP32.

    A double has enough bits that rounding twice gives what a single operation does.
    """
    narrow = """
from array import array
def narrow(x): return array("f", [x])[0] if isinstance(x, float) else x
"""
    return narrow + ast.unparse(Wrapping().visit(ast.parse(source)))


def with_small_integers(source):
    """Return the module, counting in `large` each result that a 32-bit board would allocate."""
    narrow = """
large = [0]
def narrow(x):
    large[0] += isinstance(x, float) or (isinstance(x, int) and not -2**30 <= x < 2**30)
    return x
"""
    return narrow + ast.unparse(Wrapping().visit(ast.parse(source)))


@contextlib.contextmanager
def agent_on_a_port(folder, name="policy"):
    """Start the agent with a pseudo-terminal for its console. Yield the port and the process."""
    import tty  # which Windows lacks

    need(MICROPYTHON)
    board, host = os.openpty()
    tty.setraw(host)
    command = ["micropython", "-c", f"import {name}_agent; {name}_agent.serve()"]
    with subprocess.Popen(command, cwd=folder, stdin=board, stdout=board) as process:
        try:
            yield os.ttyname(host), process
        finally:
            process.kill()
            os.close(board)
            os.close(host)


def on_a_microbit(source, script, without=()):
    """Return what a script prints in the micro:bit's MicroPython, which has 32 bits, on QEMU.

    Its heap of 9 kB cannot compile a whole module, so that is typed a statement at a time, and
    `without` the functions of those names.
    """
    need(Tool("qemu-system-arm", ""), MICROBIT_FIRMWARE)
    command = ["qemu-system-arm", "-M", "microbit", "-display", "none", "-monitor", "none"]
    command += ["-serial", "stdio", "-device", f"loader,file={MICROBIT_FIRMWARE.name}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as qemu:

        def read_until(end):
            text = b""
            while not text.endswith(end):
                assert select.select([qemu.stdout], [], [], 60)[0], text
                text += qemu.stdout.read(1)
            return text.removesuffix(end).decode()

        def paste(code):
            qemu.stdin.write(b"\x05")
            read_until(b"=== ")
            # Each byte waits for its echo, or the board's buffer would overflow.
            for byte in code.replace("    ", " ").replace("\n", "\r").encode():
                qemu.stdin.write(bytes([byte]))
                read_until(b"=== " if byte == 13 else bytes([byte]))
            qemu.stdin.write(b"\x04")
            printed = read_until(b">>> ")
            assert "Error" not in printed, printed + code
            return printed

        try:
            read_until(b">>> ")
            statements = "import gc", *_statements(source + script, without)
            return "".join(paste(f"{each}\ngc.collect()") for each in statements).split()
        finally:
            qemu.kill()


def _statements(source, without):
    """Return the statements, with no docstrings, and with each method apart from its class.

    The longest functions come first, while the parser has the most room.
    """
    classes, functions, others = [], [], []
    for statement in ast.parse(re.sub(r'(?s)""".*?"""', "", source)).body:
        if isinstance(statement, ast.ClassDef):
            classes.append(f"class {statement.name}: pass")
            for method in statement.body:
                name, method.name = f"{statement.name}.{method.name}", "method"
                if name not in without:
                    functions.append(f"{ast.unparse(method)}\n{name} = method")
        elif not isinstance(statement, ast.FunctionDef):
            others.append(ast.unparse(statement))
        elif statement.name not in without:
            functions.append(ast.unparse(statement))
    return [*classes, *sorted(functions, key=len, reverse=True), *others]
