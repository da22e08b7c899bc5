"""Encodes a policy as the bytes that `ee_loader.c` takes. docs/protocol.md specifies them."""

import struct
from typing import NamedTuple

import msgspec
import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.model.signal_stages import kind_number
from edgeevo.core.model.wiring import (
    Actuator,
    Axis,
    Choice,
    Choices,
    Commands,
    Feature,
    Grid,
    Level,
    Scaled,
    SensorLimit,
    Wiring,
)
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.c_tables import pack, upload_layout
from edgeevo.firmware_export.int16.policy import Controller
from edgeevo.firmware_export.link_terms import CELLS_PER_LINK

_PLAIN_FORMAT, _PATH_FORMAT = 1, 2  # a loader that knows no signal path refuses the second
_HEADER = struct.Struct("<BB8s7H")
_SCALED, _GRID = range(2)
_CHOICE, _LOWEST, _MASKED = 1, 2, 4
_LIMITED = 8  # a loader that knows no sensor limits refuses this flag
_SEVERAL = 16  # and one that knows only a single choice refuses this one
_LARGEST_INDEX = 0xFFFF
_BUILD_IN = "Build it into the firmware instead: `edgeevo flash POLICY`."

# These are the fields that the loader acts on or may ignore. Any other would be lost on the way.
# Stages need no entry, since the loader's table of them is generated.
_KNOWN: dict[type, set[str]] = {
    Wiring: {"observations", "features", "action", "derived", "sensor_limits"},
    SensorLimit: {"observation", "low", "high"},
    Scaled: {"observation", "low", "high", "centre", "gain"},
    Grid: {"axes"},
    Axis: {"observation", "origin", "gain", "cells"},
    Choice: {"count", "safe", "start", "mask", "lowest", "label"},
    Level: {"count", "safe", "start", "centre", "gain", "label"},
    Choices: {"parts"},
    Commands: {"actuators"},
    Actuator: {"label", "low", "high", "safe", "centre", "gain", "most_change"},
}


class NotUploadableError(InputError):
    """The policy cannot be sent to this board: it is too large, or has what no loader runs."""


class Image(NamedTuple):
    """The bytes of an upload, and the room that they need on a board."""

    content: bytes
    needs: int  # bytes of a board's capacity, with working memory and one slot


class _Lists(NamedTuple):
    indices: list[int]
    numbers: list[float]


def upload_image(policy: Controller) -> Image:
    """Return the upload for a float32 policy, or raise NotUploadableError."""
    if not isinstance(policy, Policy):
        raise NotUploadableError(f"Only a float32 policy can be uploaded. {_BUILD_IN}")
    wiring, network = policy.wiring, policy.network
    require_uploadable(wiring)
    remembered = network.remembered.tolist()
    tables, lists = pack(policy), _Lists([], [])
    if isinstance(wiring.action, Choices):  # the signal path's size depends on this, so it is first
        lists.indices.append(wiring.action.size)
    flags = _add_limits(wiring, lists)
    path_words = _add_path(wiring, lists)
    features = [wiring.features[number] for number in (*tables.inputs, *tables.grids)]
    for feature in features:
        _add_feature(feature, lists)
    lists.indices.extend(remembered)
    flags |= _add_action(wiring, lists)
    indices, numbers = lists.indices + tables.layout, lists.numbers + tables.numbers

    observations = len(wiring.observations)
    counts = observations, len(features), network.size, network.outputs, len(remembered)
    widths = [feature.width for feature in features]
    if max(len(indices), *indices, *counts, *widths) > _LARGEST_INDEX:
        raise NotUploadableError(
            f"A policy of {network.links:,} links and {wiring.inputs:,} inputs outgrows an "
            f"upload's 16-bit indices. {_BUILD_IN}"
        )
    version = _PATH_FORMAT if wiring.has_path else _PLAIN_FORMAT
    content = (
        _HEADER.pack(version, flags, policy.digest, *counts, len(indices), len(wiring.derived))
        + np.array(indices + [0] * (len(indices) % 2), "<u2").tobytes()
        + np.array(numbers, "<f4").tobytes()
    )
    working = observations + len(features) + network.size + 2 * len(remembered) + path_words
    return Image(content, len(content) + 4 * working)


def max_uploadable_links(wiring: Wiring, capacity: int) -> int:
    """Return a number of links with which any network fits in `capacity` bytes.

    Every link is taken to bring a recurrent node of its own, so many more fit in dense layers.
    """
    require_uploadable(wiring)
    lists = _Lists([0, 0], [])  # the layout's end, and padding
    lists.indices.extend([0] * isinstance(wiring.action, Choices))  # the number of its parts
    for feature in wiring.features:
        _add_feature(feature, lists)
    _add_action(wiring, lists)
    _add_limits(wiring, lists)
    words = _add_path(wiring, lists)
    words += len(lists.numbers) + len(wiring.observations) + len(wiring.features)
    left = capacity - _HEADER.size - 2 * len(lists.indices) - 4 * words

    # A node's bytes are its group, bias and value, and then an index, last value and state.
    node = 24
    widest = max((each.width for each in wiring.features if isinstance(each, Grid)), default=0)
    # A span and a weight. From a grid the span is longer, or two links share a table of weights.
    link = max(12, 4 + 2 * min(widest, 2 * CELLS_PER_LINK)) if widest else 8
    left -= node * wiring.action.outputs
    most = left // (link + node)
    indices = (_LARGEST_INDEX - len(lists.indices) - 4 * wiring.action.outputs) // 8
    return max(0, min(most, indices))


def require_uploadable(record: object) -> None:
    """Refuse a wiring, or a part of one, with a feature or a setting that no loader knows."""
    known = _KNOWN.get(type(record))
    if known is None or not isinstance(record, msgspec.Struct):
        raise NotUploadableError(f"An upload cannot hold a {type(record).__name__}. {_BUILD_IN}")
    for name in set(record.__struct_fields__) - known:
        if name in msgspec.to_builtins(record):  # which leaves out what is at its default
            raise NotUploadableError(f"An upload cannot hold this policy's {name}. {_BUILD_IN}")
    for name in known & {"sensor_limits", "features", "axes", "actuators", "parts"}:
        for part in getattr(record, name):
            require_uploadable(part)
    if isinstance(record, Wiring):
        require_uploadable(record.action)


def _add_limits(wiring: Wiring, lists: _Lists) -> int:
    """Add the sensor limits, and return the flag that says whether there are any."""
    if not wiring.sensor_limits:
        return 0
    lists.indices.append(len(wiring.sensor_limits))
    for limit in wiring.sensor_limits:
        lists.indices.append(limit.observation)
        lists.numbers.extend(limit.ends)
    return _LIMITED


def _add_path(wiring: Wiring, lists: _Lists) -> int:
    """Add the stages, and return the words of working memory and state that they take."""
    for stage in wiring.derived:
        indices, numbers = upload_layout(type(stage))
        sources = (getattr(stage, field) for field in stage.source_fields)
        lists.indices.extend((kind_number(stage), *sources, stage.state_size)[:indices])
        lists.numbers.extend((*stage.parameters, *[0] * (numbers - len(stage.parameters))))
    state = 1 + wiring.action.size + sum(stage.state_size for stage in wiring.derived)
    return len(wiring.derived) + state if wiring.has_path else 0


def _add_feature(feature: Feature, lists: _Lists) -> None:
    if isinstance(feature, Scaled):
        lists.indices.extend((_SCALED, feature.observation))
        lists.numbers.extend((feature.low, feature.high, feature.centre, feature.gain))
        return
    assert isinstance(feature, Grid)
    lists.indices.extend((_GRID, len(feature.axes)))
    for axis in feature.axes:
        lists.indices.extend((axis.observation, axis.cells))
        lists.numbers.extend((axis.origin, axis.gain))


def _add_action(wiring: Wiring, lists: _Lists) -> int:
    """Add the action stage, and return its flags."""
    action = wiring.action
    if isinstance(action, Choice):
        lists.indices.extend(action.mask)
        lists.numbers.extend((action.start, action.safe))
        return _choice_flags(action)
    if isinstance(action, Choices):
        for part in action.parts:
            if isinstance(part, Level):
                lists.indices.append(0)
                scaling = part.centre, part.gain
            else:
                lists.indices.extend((_choice_flags(part), *part.mask))
                scaling = 0, 0
            lists.numbers.extend((part.start, part.safe, part.count, *scaling))
        return _CHOICE | _SEVERAL
    for each in action.actuators:
        lists.numbers.extend((each.low, each.high, each.centre, each.gain, each.safe))
        if wiring.has_path:
            lists.numbers.append(each.most_change)
    return 0


def _choice_flags(choice: Choice) -> int:
    return _CHOICE | (_LOWEST if choice.lowest else 0) | (_MASKED if choice.mask else 0)
