"""The normaliser and the command scale that a trainer keeps outside its model."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.files.access import read_text
from edgeevo.core.model.wiring import Scaled

Numbers = float | list[float] | None  # one for all, or one for each

_FROM_VEC_NORMALIZE = (
    'For VecNormalize, save {"mean": env.obs_rms.mean.tolist(), "var": env.obs_rms.var.tolist(), '
    '"clip": env.clip_obs} as JSON.'
)


class Scaling(msgspec.Struct, frozen=True):
    """The model is given `clip((x - mean) / std)`, and a command is `offset + scale * output`."""

    mean: Numbers = None
    std: Numbers = None
    var: Numbers = None  # in place of std, which is then `sqrt(var + epsilon)`
    epsilon: float | None = None  # by default 1e-8, as in Stable-Baselines3 and Gymnasium
    clip: Numbers = None
    scale: Numbers = None
    offset: Numbers = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Return the scaling that has these values, which may be numpy arrays."""
        for name in values.keys() - cls.__struct_fields__:
            hint = suggest(str(name).lower(), cls.__struct_fields__)
            raise InputError(f"A scaling has no setting {name!r}. {hint}")
        try:
            flat = {name: np.ravel(value).tolist() for name, value in values.items()}
            plain = {name: row[0] if len(row) == 1 else row for name, row in flat.items()}
            scaling = msgspec.convert(plain, cls)
        except ValueError as error:
            raise InputError(f"A scaling holds only numbers and lists of them: {error}.") from None
        if scaling.std is not None and (scaling.var, scaling.epsilon) != (None, None):
            raise InputError("Give either std, or var and any epsilon.")
        return scaling

    def each(self, name: str, count: int, default: float) -> F64Array:
        """Return a setting's value for each of `count` observations or commands."""
        values = np.ravel(default if getattr(self, name) is None else getattr(self, name))
        if len(values) not in (1, count):
            kind = "commands" if name in ("scale", "offset") else "observations"
            raise InputError(f"{name} has {len(values)} values, but the model has {count} {kind}.")
        for value in values.tolist():
            least = 0 if name in ("std", "var", "clip", "epsilon") else -limits.LARGEST
            limits.require_within(f"Each {name}", value, least, max(limits.LARGEST, default))
        return np.broadcast_to(values.astype(np.float64), count)

    @property
    def scales_commands(self) -> bool:
        """Whether it says how outputs become commands."""
        return (self.scale, self.offset) != (None, None)

    def normaliser(self, count: int) -> "Normaliser | None":
        """Return the normaliser of `count` observations, if there is one."""
        if (self.mean, self.std, self.var, self.clip) == (None,) * 4:
            return None
        std = self.each("std", count, 1)
        if self.var is not None:
            std = np.sqrt(self.each("var", count, 1) + self.each("epsilon", 1, 1e-8))
        clip = self.each("clip", count, np.inf)
        if not (std.all() and clip.all()):
            raise InputError("Each std and clip must be above 0.")
        # A policy subtracts in float32, where readings have no more digits either.
        return Normaliser(self.each("mean", count, 0).astype(np.float32).astype(float), std, clip)


class Normaliser(msgspec.Struct, frozen=True):
    """Computes `clip((x - mean) / std, -clip, clip)` for each observation."""

    mean: F64Array
    std: F64Array
    clip: F64Array

    def __call__(self, seen: F32Array) -> F32Array:
        return np.clip((seen - self.mean) / self.std, -self.clip, self.clip).astype(np.float32)

    def before(self, features: Sequence[Scaled]) -> tuple[Scaled, ...]:
        """Return the features that give the same inputs from raw observations."""
        return tuple(map(self._before, features))

    def _before(self, feature: Scaled) -> Scaled:
        index = feature.observation
        mean, std, clip = self.mean[index], self.std[index], self.clip[index]
        ends = np.clip([-clip, clip], feature.low, feature.high)
        low, high = (mean + std * ends).clip(-1e37, 1e37).tolist()
        return Scaled(index, low, high, mean + std * feature.centre, feature.gain / std)


def read_scaling(path: Path) -> dict[str, Any]:
    """Read the settings of a Scaling from a JSON or TOML file."""
    parse = {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix.lower())
    if parse is None:
        raise InputError(
            f"{path} must be a .json or .toml file. A pickle is never opened, since that runs code "
            f"in it. {_FROM_VEC_NORMALIZE}"
        )
    text = read_text(path, "scaling file", limits.SETTINGS_FILE_BYTES)
    try:
        values = parse(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {path.suffix[1:].upper()}: {error}.") from None
    if not isinstance(values, dict) or not values:
        raise InputError(f"{path} must hold settings by name. {_FROM_VEC_NORMALIZE}")
    return values
