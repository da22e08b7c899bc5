"""Named sets of hyperparameters. The methods' own defaults suit runs with plenty of episodes."""

import dataclasses
from typing import Any

from edgeevo.core.errors import InputError, suggest
from edgeevo.methods.base import Method

# Whiteson and Stone, JMLR 7 (2006). Lines marked "assumed" are not stated there.
_WHITESON_STONE = {
    "plain": True,
    "population": 100,
    "episodes": 100,
    "own_starts": True,
    "restarts": False,
    "selection_epsilon": 0.25,
    "activation": "sigmoid",
    "output_activation": "sigmoid",
    "output_links": True,
    "mutate_weights": 0.9,
    "weight_power": 0.5,
    "power_range": 1.0,
    "replace_weight": 0.0,  # assumed
    "initial_spread": 1.0,  # assumed
    "add_node": 0.02,
    "add_link": 0.1,
    "delete_link": 0.0,
    "toggle_link": 0.0,
    "parsimony": 0.0,
    "max_links": 10_000,
    "pruning": 0.0,
    "survival": 0.2,
    "crossover": 0.75,
    "crossover_only": 0.2,
    "average": 0.4,
    "interspecies": 0.01,
    "weight_distance": 2.0,
    "threshold": 3.0,
    "species": 6,
    "stagnation": 100,
    "rate": 0.1,
    "anneal": 100,
    "trace": 0.0,
    "lamarckian": False,
}

# For pole balancing. The plant is symmetric, so a bias can only push it off balance.
_POLE_BALANCING = {
    "plain": True,
    "biases": False,
    "scale_by_bounds": True,
    "output_activation": "tanh",
    "population": 16,
    "initial_spread": 6.0,
    "weight_power": 8.0,
    "power_range": 8.0,
    "add_link": 0.9,
    "delete_link": 0.02,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper-mountain-car": _WHITESON_STONE
    | {"discount": 1.0, "exploration": 0.0, "scale": -100.0, "temperature": 50.0},
    "paper-scheduling": _WHITESON_STONE
    | {"discount": 0.95, "exploration": 0.05, "scale": -1000.0, "temperature": 500.0},
    # With hundreds of episodes and not a million, learning has to do most of the work.
    "few-episodes": {
        "population": 10,
        "episodes": 5,
        "selection": "softmax",
        "lamarckian": True,
        "output_activation": "identity",
        "initial_spread": 0.2,
        "weight_power": 0.2,
        "anneal": 0,
        "trace": 0.7,
    },
    # These are tuned for the fewest evaluations on the task of the same name.
    "xor": {
        "plain": True,
        "population": 23,
        "species": 2,
        "survival": 0.06,
        "crossover": 0.55,
        "output_activation": "tanh",
        "initial_spread": 0.56,
        "weight_power": 1.5,
        "add_node": 0.5,
        "add_link": 0.75,
        "delete_link": 0.03,
        "parsimony": 0.007,
    },
    "double-pole": _POLE_BALANCING,
    "double-pole-no-velocity": _POLE_BALANCING,
}
PRESET_METHODS = "neat", "neat-q"


def preset(name: str, method: type[Method]) -> dict[str, Any]:
    """Return those hyperparameters of a preset that a method has.

    ```python
    method = ee.Neat(**ee.preset("paper-scheduling", ee.Neat))
    ```

    Args:
        name: `paper-mountain-car` or `paper-scheduling` (Whiteson and Stone 2006), `few-episodes`,
            `xor`, `double-pole` or `double-pole-no-velocity`.
        method: `ee.Neat` or `ee.NeatQ`.
    """
    if name not in PRESETS:
        raise InputError(f"Unknown preset {name!r}. {suggest(name, PRESETS)}")
    if method.name not in PRESET_METHODS:
        raise InputError(f"{name} is for {' and '.join(PRESET_METHODS)}, not {method.name}.")
    fields = {field.name for field in dataclasses.fields(method)}
    return {setting: value for setting, value in PRESETS[name].items() if setting in fields}
