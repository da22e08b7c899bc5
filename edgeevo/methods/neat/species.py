"""Dividing a population into species of similar genomes."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Doubles, Ints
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


@inline
def distance(ours: Genomes, one: int, theirs: Genomes, other: int, likeness: Likeness) -> float:
    a, a_end = ours.first[one], ours.first[one + 1]
    b, b_end = theirs.first[other], theirs.first[other + 1]
    genes, matched, difference = a_end - a + b_end - b, 0, 0.0
    while a < a_end and b < b_end:
        a_marking, b_marking = ours.marking[a], theirs.marking[b]
        if a_marking == b_marking:
            matched += 1
            difference += abs(ours.weight[a] - theirs.weight[b])
        a, b = a + (a_marking <= b_marking), b + (b_marking <= a_marking)
    # The outputs' biases always match.
    return float(genes - 2 * matched + likeness.weight_factor * difference / matched)


@kernel
def speciate(
    children: Genomes, family: Ints, parents: Genomes, leaders: Ints, likeness: Likeness
) -> tuple[Ints, Ints]:
    """Each child's species, and each species' index among the old ones, or -1 for a new one.

    An old species is represented by its leader, the fittest of the `parents` in it, and a new one
    by its first member. A child tries its `family` first.
    """
    old = len(leaders)
    # A species that has come within the threshold of an older one joins it.
    heir = np.arange(old)
    for species in range(old):
        for older in range(species):
            if heir[older] == older:
                gap = distance(parents, leaders[species], parents, leaders[older], likeness)
                if gap < likeness.threshold:
                    heir[species] = older
                    break

    most = max(old, likeness.most_species)
    founder, members = np.empty(most, np.int64), np.zeros(most, np.int64)
    home = np.empty(len(family), np.int64)
    count = old
    for child in range(len(family)):
        nearest, least = -1, np.inf
        for turn in range(-1 if old else 0, count):
            species = heir[family[child]] if turn < 0 else turn
            if species >= old:
                gap = distance(children, child, children, founder[species], likeness)
            elif heir[species] == species:
                gap = distance(children, child, parents, leaders[species], likeness)
            else:
                continue
            if gap < least:
                nearest, least = species, gap
            if gap < likeness.threshold:
                break
        if least >= likeness.threshold and count < most:
            nearest, founder[count] = count, child
            count += 1
        home[child] = nearest
        members[nearest] += 1

    ancestor, renumbered, living = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for species in range(count):
        renumbered[species], ancestor[living] = living, species if species < old else -1
        living += members[species] > 0
    for child in range(len(family)):
        home[child] = renumbered[home[child]]
    return home, ancestor[:living]
