"""The serial ports on this computer, and knowing a board again after its port has been renamed."""

from pathlib import Path
from typing import NamedTuple

from serial.tools import list_ports


class Port(NamedTuple):
    device: str
    description: str = ""
    usb: str = ""  # "vendor:product" in hexadecimal
    serial_number: str = ""
    location: str = ""  # the USB socket, and the interface within the device


def attached_ports() -> list[Port]:
    return sorted(
        Port(
            found.device,
            found.description,
            f"{found.vid:04x}:{found.pid:04x}" if found.vid is not None else "",
            found.serial_number or "",
            found.location or "",
        )
        for found in list_ports.comports()
    )


def describe(name: str) -> Port:
    """What is known of the port `name`, which may be a link such as those in /dev/serial/by-id."""
    same = (
        each for each in attached_ports() if Path(each.device).resolve() == Path(name).resolve()
    )
    return next(same, Port(name))._replace(device=name)


def find_again(port: Port) -> str | None:
    """The name that `port` has now, or None while it is away. Never that of another device.

    The socket comes first: a bootloader and its sketch may differ in all else, and cheap adapters
    all have one serial number.
    """
    if not (port.location or port.serial_number):
        return port.device
    if port.location:
        same = [each for each in attached_ports() if each.location == port.location]
    else:
        same = [each for each in attached_ports() if each.serial_number == port.serial_number]
    if any(Path(each.device).resolve() == Path(port.device).resolve() for each in same):
        return port.device
    return same[0].device if len(same) == 1 else None
