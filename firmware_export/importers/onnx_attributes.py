"""Reads the settings that several ONNX operators share, in early opsets and in late ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def clip_bounds(options: dict[str, Any], low: Any = None, high: Any = None) -> tuple[Any, Any]:
    """Return the bounds of a Clip, which were attributes until opset 11."""
    return (
        options.get("min", -np.inf) if low is None else low,
        options.get("max", np.inf) if high is None else high,
    )


def reduced_axes(options: dict[str, Any], shape: Sequence[int], axes: Any = None) -> list[int]:
    """Return the axes of a Reduce operator, which were an attribute in early opsets."""
    given = np.ravel(options.get("axes", []) if axes is None else axes).tolist()
    return given or ([] if options.get("noop_with_empty_axes") else list(range(len(shape))))


def slices(shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
    """Number the slices along these axes. The result has a size of 1 in each of them."""
    kept = np.array(shape, np.int64)
    kept[list(axes)] = 1
    return np.arange(kept.prod()).reshape(kept)


def reduced(axes: Sequence[int], options: dict[str, Any], result: np.ndarray) -> np.ndarray:
    """Return an operator's result without the axes that it reduced, unless it keeps them."""
    return result if options.get("keepdims", 1) else result.squeeze(tuple(axes))
