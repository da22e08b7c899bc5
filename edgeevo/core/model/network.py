"""A network of any topology, as flat arrays in evaluation order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import Bools, F32Array, Indices, Ints
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.activations import ACTIVATIONS
from edgeevo.core.serialization import Record


class Node(Record, frozen=True):
    """One node with the links into it. This is the readable form, which the policy file holds."""

    activation: str
    bias: float
    sources: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.sources) != len(self.weights):
            raise InputError("A node needs one weight for each of its sources.")


@dataclass(frozen=True, eq=False)
class Network:
    """A network of any topology, with its nodes in evaluation order and its outputs last.

    With n nodes, a link's source is numbered like this:

        0 ... inputs - 1        an input
        inputs + k              node k in this step; k comes before the link's target
        inputs + n + k          node k in the last step; 0 at the start of an episode

    A node's value is `activation(bias + w0 * x0 + w1 * x1 + ...)`, summed from the left in float32
    with its links in rising order of source. Links are stored in that order, node by node.

    Attributes:
        inputs: The number of inputs.
        outputs: The number of outputs.
        activations: The name of each node's activation.
        bias: Each node's bias.
        target: The node that each link leads to.
        source: The value that each link reads.
        weight: Each link's weight.
    """

    inputs: int
    outputs: int
    activations: tuple[str, ...]
    bias: F32Array
    target: Indices
    source: Indices
    weight: F32Array

    def __post_init__(self) -> None:
        require_within("The number of nodes", self.size, max(self.outputs, 1), limits.NODES)
        require_within("The number of links", self.links, 0, limits.LINKS)
        if unknown := set(self.activations) - ACTIVATIONS.keys():
            name = min(unknown)
            raise InputError(f"Unknown activation {name!r}. {suggest(name, ACTIVATIONS)}")
        if not (np.abs(np.concatenate([self.bias, self.weight])) <= LARGEST).all():
            raise InputError(f"Weights and biases must be finite and within {LARGEST:g}.")
        rows = self.inputs + 2 * self.size
        known = (self.source >= 0) & (self.source < self.inputs + self.target)
        known |= (self.source >= self.inputs + self.size) & (self.source < rows)
        if not known.all():
            link = np.argmin(known)
            raise InputError(
                f"Node {self.target[link]} reads source {self.source[link]}, which is no input, "
                "no earlier node and no node of the last step."
            )
        if (np.diff(self.target.astype(np.int64) * rows + self.source) <= 0).any():
            raise InputError("Each node's sources must rise, and none may be repeated.")
        # A sum that starts from -0.0 would change its sign when padding adds +0.0.
        object.__setattr__(self, "bias", self.bias + np.float32(0))

    @classmethod
    def from_nodes(cls, inputs: int, outputs: int, nodes: Sequence[Node]) -> Self:
        """Return the network that has these nodes, in evaluation order."""
        sources = [source for node in nodes for source in node.sources]
        require_within("A link's source", max(map(abs, sources), default=0), 0, 2**31 - 1)
        with np.errstate(over="ignore"):  # what overflows is refused by name, above
            return cls(
                inputs,
                outputs,
                tuple(node.activation for node in nodes),
                np.array([node.bias for node in nodes], np.float32),
                np.repeat(np.arange(len(nodes), dtype=np.int32), [len(n.sources) for n in nodes]),
                np.array(sources, np.int32),
                np.array([weight for node in nodes for weight in node.weights], np.float32),
            )

    def nodes(self) -> tuple[Node, ...]:
        """Return each node with the links into it."""
        first = self.first_links.tolist()
        sources, weights = tuple(self.source.tolist()), tuple(self.weight.tolist())
        return tuple(
            Node(activation, bias, sources[start:stop], weights[start:stop])
            for activation, bias, start, stop in zip(
                self.activations, self.bias.tolist(), first, first[1:], strict=False
            )
        )

    @property
    def size(self) -> int:
        """The number of nodes, outputs included."""
        return len(self.bias)

    @property
    def hidden(self) -> int:
        """The number of nodes that are no outputs."""
        return self.size - self.outputs

    @property
    def links(self) -> int:
        """The number of links."""
        return len(self.weight)

    @property
    def first_links(self) -> Ints:
        """Where each node's links begin, and then where the last node's end."""
        return np.searchsorted(self.target, np.arange(self.size + 1))

    def depths(self) -> Ints:
        """Return each node's depth, which is 1 if it reads no other node of the same step."""
        depth = np.zeros(self.inputs + 2 * self.size, np.int64)  # by source
        for node, sources in enumerate(np.split(self.source, self.first_links[1:-1])):
            depth[self.inputs + node] = 1 + depth[sources].max(initial=0)
        return depth[self.inputs : self.inputs + self.size]

    @property
    def remembered(self) -> Indices:
        """The nodes whose last value some link reads, in order. They are the network's state."""
        last_step = self.inputs + self.size
        return np.unique(self.source[self.source >= last_step]) - np.int32(last_step)

    def pruned(self) -> "Network":
        """Return the same function without zero weights and nodes that reach no output."""
        alive, kept = self.needed()
        row = np.cumsum(np.concatenate([np.ones(self.inputs, bool), alive, alive])) - 1
        return Network(
            self.inputs,
            self.outputs,
            tuple(name for name, keep in zip(self.activations, alive, strict=True) if keep),
            self.bias[alive],
            (row[self.inputs + self.target[kept]] - self.inputs).astype(np.int32),
            row[self.source[kept]].astype(np.int32),
            self.weight[kept],
        )

    def needed(self) -> tuple[Bools, Bools]:
        """Return which of the nodes, and which of the links, `pruned` keeps."""
        alive = self._reaching_an_output()
        return alive, alive[self.target] & (self.weight != 0)

    def _reaching_an_output(self) -> Bools:
        """Return whether each node reaches an output. Each link is followed only once."""
        from_node = (self.source >= self.inputs) & (self.weight != 0)
        read = ((self.source[from_node] - self.inputs) % self.size).tolist()
        first = np.searchsorted(self.target[from_node], np.arange(self.size + 1)).tolist()
        waiting = list(range(self.hidden, self.size))
        reached = set(waiting)
        while waiting:
            node = waiting.pop()
            found = set(read[first[node] : first[node + 1]]) - reached
            reached |= found
            waiting += found
        alive = np.zeros(self.size, np.bool_)
        alive[list(reached)] = True
        return alive
