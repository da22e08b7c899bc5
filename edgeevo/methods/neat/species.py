"""Dividing a population into species of similar genomes."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Doubles, Ints, unsigned
from edgeevo.core.jit import inline, kernel
from edgeevo.methods.neat.genomes import Genomes


class Species(NamedTuple):
    """Oldest first."""

    of: Ints  # [genome]: its species
    number: Ints  # [species]: a name that it keeps for life
    best: Doubles  # [species]: the highest fitness that it has had
    improved: Ints  # [species]: the generation of that


class Likeness(NamedTuple):
    weight_factor: float  # of the mean difference of matching weights; an unmatched gene counts 1
    threshold: float
    most_species: int  # bounds the work while the threshold is far too low


class Past(NamedTuple):
    """What new genomes are compared with."""

    species: Species
    parents: Genomes
    leaders: Ints  # [species]: the fittest of the parents in it, which represents it
    numbered: int  # species so far
    generation: int


@inline
def distance(
    ours: Genomes, one: int, theirs: Genomes, other: int, weight_factor: float, far: float
) -> float:
    """Infinite as soon as it is known to be `far` or more."""
    a, a_end = ours.first[one], ours.first[one + 1]
    b, b_end = theirs.first[other], theirs.first[other + 1]
    matched, unmatched, difference = 0, 0, 0.0
    while a < a_end and b < b_end:
        a_marking, b_marking = ours.marking[unsigned(a)], theirs.marking[unsigned(b)]
        if a_marking == b_marking:
            difference += abs(ours.weight[unsigned(a)] - theirs.weight[unsigned(b)])
            a, b, matched = a + 1, b + 1, matched + 1
            continue
        a, b, unmatched = a + (a_marking < b_marking), b + (b_marking < a_marking), unmatched + 1
        if unmatched + abs(a_end - a - b_end + b) >= far:
            return np.inf
    # The outputs' biases always match.
    return float(unmatched + a_end - a + b_end - b + weight_factor * difference / matched)


@kernel
def speciate(
    children: Genomes, family: Ints, past: Past, likeness: Likeness
) -> tuple[Species, int]:
    """The children's species, and how many have now been numbered."""
    old = len(past.leaders)
    most = max(old, likeness.most_species)
    table, home = np.zeros((6, most), np.int64), np.empty(len(family), np.int64)
    heir, founder, members, renumbered = table[0], table[1], table[2], table[3]
    merge(past, likeness, heir)

    count, factor = old, likeness.weight_factor
    for child in range(len(family)):
        # A child tries its family first. A new species is represented by its first member.
        nearest, least = -1, np.inf
        for turn in range(-1 if old else 0, count):
            kind = heir[family[child]] if turn < 0 else turn
            far = likeness.threshold if count < most else least
            if kind >= old:
                gap = distance(children, child, children, founder[kind], factor, far)
            elif heir[kind] == kind:
                gap = distance(children, child, past.parents, past.leaders[kind], factor, far)
            else:
                continue
            if gap < least:
                nearest, least = kind, gap
            if gap < likeness.threshold:
                break
        if least >= likeness.threshold and count < most:
            nearest, founder[count] = count, child
            count += 1
        home[child] = nearest
        members[nearest] += 1

    number, improved, best, living = table[4], table[5], np.empty(count, np.float64), 0
    for kind in range(count):
        renumbered[kind] = living
        number[living] = past.species.number[kind] if kind < old else past.numbered + kind - old
        best[living] = past.species.best[kind] if kind < old else -np.inf
        improved[living] = past.species.improved[kind] if kind < old else past.generation
        living += members[kind] > 0
    for child in range(len(family)):
        home[child] = renumbered[home[child]]
    species = Species(home, number[:living], best[:living], improved[:living])
    return species, past.numbered + count - old


@inline
def merge(past: Past, likeness: Likeness, heir: Ints) -> None:
    """A species that has come within the threshold of an older one joins that: its heir."""
    parents, leaders, near = past.parents, past.leaders, likeness.threshold
    for kind in range(len(leaders)):
        heir[kind] = kind
        for older in range(kind):
            if heir[older] == older:
                gap = distance(
                    parents, leaders[kind], parents, leaders[older], likeness.weight_factor, near
                )
                if gap < near:
                    heir[kind] = older
                    break
