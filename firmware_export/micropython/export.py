"""Exports a Policy or a FixedPolicy as a MicroPython module, with a control loop and an agent."""

import keyword
import sys

from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import Commands
from edgeevo.firmware_export.c.syntax import render, require_name
from edgeevo.firmware_export.firmware.safe_action import policy_states_safe
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy, accepted_readings
from edgeevo.firmware_export.micropython.step import StepCode
from edgeevo.firmware_export.micropython.syntax import definitions, exact

MAX_LINKS = 32_768
"""A larger module would outgrow the RAM of nearly every board, and take seconds for a step."""

# A board runs the first two by itself. The others are MicroPython's own modules.
_RESERVED = {"boot", "main", "machine", "micropython", "network", "bluetooth", "esp", "esp32"}
_RESERVED |= {"framebuf", "pyb", "rp2", "uctypes", "vfs", *sys.stdlib_module_names}


def micropython_files(policy: Controller, name: str = "policy") -> dict[str, str]:
    """Return the text of `<name>.py`, `<name>_agent.py` and `<name>_control.py` by file name."""
    require_name(name)
    if keyword.iskeyword(name) or name in _RESERVED:
        raise InputError(
            f"{name!r} has a meaning of its own in MicroPython. Choose another name, such as "
            f"'{name}_policy'."
        )
    context = {
        "name": name,
        "policy": policy,
        "fixed": isinstance(policy, FixedPolicy),
        "discrete": policy.wiring.action.discrete,
    }
    return {
        f"{name}.py": module_source(policy, name),
        f"{name}_agent.py": render("micropython/agent.py", **context),
        f"{name}_control.py": render("micropython/control.py", **context),
    }


def module_source(policy: Controller, name: str = "policy") -> str:
    """Return the text of the module that holds the class `Policy`."""
    if policy.network.links > MAX_LINKS:
        raise InputError(
            f"A MicroPython export takes up to {MAX_LINKS:,} links, and this policy has "
            f"{policy.network.links:,}. Use a smaller network, or export C."
        )
    stage, code, fixed = policy.wiring.action, StepCode(policy), isinstance(policy, FixedPolicy)
    context = {
        "name": name,
        "policy": policy,
        "fixed": fixed,
        "discrete": stage.discrete,
        "code": code,
        "safe_stated": policy_states_safe(policy),
        "actuators": stage.actuators if isinstance(stage, Commands) else (),
        "safe": [(str if stage.discrete else exact)(each) for each in stage.safe_action],
        "accepted": [
            (exact(low), exact(high), f"{low:g} to {high:g}")
            for low, high in accepted_readings(policy).tolist()
        ],
    }
    body = render("micropython/step.py", **context)
    helpers = definitions(body, fixed)
    return render("micropython/policy.py", **context, helpers=helpers, body=body)
