"""From fitness to who breeds: ranking, stagnation and fitness sharing.

Only the order of fitness counts, so rewards may have any sign and scale.
"""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Doubles, Indices, Ints
from edgeevo.core.jit import compiled, inline, kernel
from edgeevo.core.streams import key_at
from edgeevo.methods.neat.genomes import Genomes
from edgeevo.methods.neat.mutation import Rates
from edgeevo.methods.neat.reproduction import Brood, reproduce
from edgeevo.methods.neat.species import Species


class Culling(NamedTuple):
    """The settings that selection reads. `Breeding` explains them."""

    stagnation: int
    survival: float
    elites: int


def standing(fitness: Doubles, sizes: Indices, parsimony: float) -> Doubles:
    """The share of the population that each one equals or beats, less a little for its size."""
    order = fitness.argsort()
    rising, share = fitness[order], np.empty(len(fitness))
    if rising[0] == rising[-1]:
        return np.ones(len(fitness))  # nothing is known yet, so shrinking would only lose options
    share[order] = rising.searchsorted(rising, "right") / len(fitness)
    return share - sizes * (parsimony * len(sizes) / int(sizes.sum()))


@kernel
def breed(
    parents: Genomes,
    fitness: Doubles,
    order: Ints,
    species: Species,
    generation: int,
    culling: Culling,
    rates: Rates,
    key: np.uint64,
) -> tuple[Genomes, Ints, Ints, Doubles, Ints]:
    """The children and their families; and each species' leader, `best` and `improved`.

    `order` lists the parents, the fittest first.
    """
    brood, best, improved = select(fitness, order, species, generation, culling)
    children, family = reproduce(parents, brood, rates, key_at(key, generation + 1))
    leaders = np.empty(len(best), np.int64)
    for kind in range(len(best)):
        leaders[kind] = brood.ranked[brood.first[kind]]
    return children, family, leaders, best, improved


@compiled
def select(
    fitness: Doubles, order: Ints, species: Species, generation: int, culling: Culling
) -> tuple[Brood, Doubles, Ints]:
    """The next generation's parents, and the species' `best` and `improved` brought up to date."""
    count, kinds = len(fitness), len(species.number)
    table, records = np.zeros((6, kinds), np.int64), np.zeros((2, kinds), np.float64)
    members, improved, best, earned = table[0], table[1], records[0], records[1]
    places = np.zeros((2, count), np.int64)
    brood = Brood(places[0], places[1], table[2], table[3], table[4], table[5])
    rank(order, species.of, members, brood)

    for kind in range(kinds):
        best[kind], improved[kind] = species.best[kind], species.improved[kind]
    for genome in range(count):
        kind = species.of[genome]
        earned[kind] += (1 - brood.place[genome] / count) ** 2
        if fitness[genome] > best[kind]:
            best[kind], improved[kind] = fitness[genome], generation

    leader = species.of[order[0]]
    for kind in range(kinds):
        alive = generation - improved[kind] < culling.stagnation or kind == leader
        # Sharing: a species earns by its members' mean, so growing large gains it nothing.
        earned[kind] = earned[kind] / members[kind] * alive
    apportion(earned, count, brood.children)
    settle(brood, members, leader, culling)
    return brood, best, improved


@inline
def rank(order: Ints, home: Ints, members: Ints, brood: Brood) -> None:
    """Count the members of each species, and fill in `ranked`, `place` and `first`."""
    for kind in home:
        members[kind] += 1
    end = 0
    for kind in range(len(members)):
        brood.first[kind] = end = end + members[kind]
    for place in range(len(order) - 1, -1, -1):  # from the back, so `first` ends where it should
        genome = order[place]
        brood.first[home[genome]] -= 1
        brood.ranked[brood.first[home[genome]]], brood.place[genome] = genome, place


@inline
def apportion(shares: Doubles, total: int, into: Ints) -> None:
    """Whole numbers in proportion to `shares`, whose sum is exactly `total`."""
    whole, running, given = 0.0, 0.0, 0
    for share in shares:
        whole += share
    for index in range(len(shares)):
        running += shares[index]
        into[index] = int(np.rint(running * (total / whole))) - given
        given += into[index]


@inline
def settle(brood: Brood, members: Ints, leader: int, culling: Culling) -> None:
    """Fill in `parents` and `elites`. The leading species keeps its elites, and has a child."""
    largest = 0
    for kind in range(len(members)):
        brood.parents[kind] = max(1, math.ceil(culling.survival * members[kind]))
        room = culling.elites if kind == leader else brood.children[kind] // 2
        brood.elites[kind] = min(members[kind], culling.elites, room)
        largest = kind if brood.children[kind] > brood.children[largest] else largest
    if brood.children[leader] == 0:
        brood.children[largest] -= 1
        brood.children[leader] = 1
