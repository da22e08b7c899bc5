"""Making genomes: the first generation, and children by crossover and mutation."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Ints, unsigned
from edgeevo.core.jit import compiled, inline
from edgeevo.core.streams import Stream, derive, fractions, open_stream
from edgeevo.methods.neat.genomes import BIAS, FIRST_OUTPUT, Genomes, genes_in
from edgeevo.methods.neat.mutation import MOST_NEW_GENES, Rates, mutate


class Brood(NamedTuple):
    """Who may have children, and how many."""

    ranked: Ints  # [genome]: species by species, and the fittest first in each
    place: Ints  # [genome]: its place in the whole population, 0 being the fittest
    first: Ints  # [species]: where it begins in `ranked`
    parents: Ints  # [species]: how many of its fittest may breed
    elites: Ints  # [species]: how many of them live on unchanged
    children: Ints  # [species], elites included


def found(count: int, rates: Rates, key: int) -> Genomes:
    """No hidden nodes, and every input linked to every output, or as many as the limit allows."""
    every = rates.inputs * rates.outputs
    links = min(every, rates.max_links)
    genes = links + rates.outputs
    # One link from each of as many equal stretches, which costs nothing for those left out.
    edges = np.arange(links + 1) * every // links
    draws = fractions(derive(key), count * links).reshape(count, links)
    output, source = np.divmod(edges[:-1] + (draws * np.diff(edges)).astype(np.int64), rates.inputs)
    biases = np.tile((FIRST_OUTPUT + np.arange(rates.outputs)) << 32 | BIAS, (count, 1))
    marking = np.sort(np.hstack([biases, (FIRST_OUTPUT + output) << 32 | source + 1]))
    weight = (rates.initial_spread * (2 * fractions(key, count * genes) - 1)).astype(np.float32)
    return Genomes(
        np.arange(count + 1) * genes, marking.ravel(), weight, np.ones(weight.shape, bool)
    )


@compiled
def reproduce(parents: Genomes, brood: Brood, rates: Rates, key: np.uint64) -> tuple[Genomes, Ints]:
    """The next generation, and the species of each child's fitter parent."""
    count = len(brood.ranked)
    fitter, other = np.empty(count, np.int64), np.empty(count, np.int64)
    family = np.empty(count, np.int64)
    room = pair(parents, brood, rates, open_stream(key, 0), fitter, other, family)
    genes = Genomes(
        np.zeros(count + 1, np.int64),
        np.empty(room, np.int64),
        np.empty(room, np.float32),
        np.empty(room, np.bool_),
    )
    for child in range(count):
        random, start = open_stream(key, child + 1), genes.first[child]
        stop = inherit(parents, fitter[child], genes, start)
        if other[child] >= 0:
            cross(parents, other[child], genes, start, stop, rates, random)
        if other[child] == ALONE or (other[child] >= 0 and random.random() >= rates.crossover_only):
            stop = mutate(genes, start, stop, rates, random)
        genes.first[child + 1] = stop
    used = genes.first[count]
    born = Genomes(genes.first, genes.marking[:used], genes.weight[:used], genes.enabled[:used])
    return born, family


ELITE, ALONE = -2, -1  # in place of a second parent


@inline
def pair(
    parents: Genomes,
    brood: Brood,
    rates: Rates,
    random: Stream,
    fitter: Ints,
    other: Ints,
    family: Ints,
) -> int:
    """Choose each child's parents, and return the most genes that the children can have."""
    child, room = 0, 0
    for species in range(len(brood.children)):
        for birth in range(brood.children[species]):
            one, two, home = any_parent(brood, species, random), ALONE, species
            if birth < brood.elites[species]:
                one, two = brood.ranked[brood.first[species] + birth], ELITE
            elif random.random() < rates.crossover:
                abroad = random.random() < rates.interspecies
                theirs = random.integers(len(brood.children)) if abroad else species
                two = any_parent(brood, theirs, random)
                if brood.place[two] < brood.place[one]:
                    one, two, home = two, one, theirs
                two = ALONE if two == one else two
            fitter[child], other[child], family[child] = one, two, home
            room += parents.first[one + 1] - parents.first[one] + MOST_NEW_GENES
            child += 1
    return room


@inline
def any_parent(brood: Brood, species: int, random: Stream) -> int:
    return int(brood.ranked[brood.first[species] + random.integers(brood.parents[species])])


@inline
def inherit(parents: Genomes, parent: int, genes: Genomes, to: int) -> int:
    """A child has its fitter parent's shape: that one's disjoint and excess genes, and no other."""
    for gene in genes_in(parents.first[parent], parents.first[parent + 1]):
        at = unsigned(to)
        genes.marking[at], genes.weight[at] = parents.marking[gene], parents.weight[gene]
        genes.enabled[at] = parents.enabled[gene]
        to += 1
    return to


@inline
def cross(
    parents: Genomes, mate: int, genes: Genomes, start: int, stop: int, rates: Rates, random: Stream
) -> None:
    """Where the markings match, take either parent's weight, or else the mean of both."""
    averaging = random.random() < rates.average
    theirs, end = parents.first[mate], parents.first[mate + 1]
    for gene in genes_in(start, stop):
        while theirs < end and parents.marking[unsigned(theirs)] < genes.marking[gene]:
            theirs += 1
        if theirs < end and parents.marking[unsigned(theirs)] == genes.marking[gene]:
            share = 0.5 if averaging else np.floor(2 * random.random())
            genes.weight[gene] = share * parents.weight[theirs] + (1 - share) * genes.weight[gene]
