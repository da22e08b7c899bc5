"""From fitness to who breeds: ranking, stagnation and fitness sharing.

Only the order of fitness counts, so rewards may have any sign and scale.
"""

import numpy as np

from edgeevo.core.arrays import Doubles, Indices, Ints
from edgeevo.methods.neat.breeding import Breeding
from edgeevo.methods.neat.reproduction import Brood
from edgeevo.methods.neat.species import Species


def standing(fitness: Doubles, sizes: Indices, parsimony: float) -> Doubles:
    """The share of the population that each one equals or beats, less a little for its size."""
    rising = np.sort(fitness)
    if rising[0] == rising[-1]:
        return np.ones(len(fitness))  # nothing is known yet, so shrinking would only lose options
    share = rising.searchsorted(fitness, "right") / len(fitness)
    return share - sizes * (parsimony * len(sizes) / sizes.sum())  # type: ignore[no-any-return]


def select(
    fitness: Doubles, merit: Doubles, species: Species, generation: int, settings: Breeding
) -> tuple[Brood, Species]:
    """The next generation's parents, and the species with their records brought up to date."""
    count = len(fitness)
    order = (-merit).argsort(kind="stable")
    place = np.empty(count, np.int64)
    place[order] = np.arange(count)
    ranked = order[species.of[order].argsort(kind="stable")]
    members = np.bincount(species.of)
    first = members.cumsum() - members

    top = np.maximum.reduceat(fitness[ranked], first)
    improved = np.where(top > species.best, generation, species.improved)
    species = Species(species.of, species.number, np.maximum(top, species.best), improved)
    alive = generation - improved < settings.stagnation
    alive[species.of[order[0]]] = True

    # Sharing: a species earns by its members' mean, so growing large gains it nothing.
    earned = np.bincount(species.of, (1 - place / count) ** 2) / members * alive
    children = apportion(earned, count)
    parents = np.maximum(1, np.ceil(settings.survival * members)).astype(np.int64)
    elites = np.minimum(np.minimum(members, settings.elites), children // 2)
    leader = species.of[order[0]]
    elites[leader] = min(settings.elites, members[leader])
    if children[leader] == 0:
        children[children.argmax()] -= 1
        children[leader] = 1
    return Brood(ranked, place, first, parents, elites, children), species


def apportion(shares: Doubles, total: int) -> Ints:
    """Whole numbers in proportion to `shares`, whose sum is exactly `total`."""
    running = shares.cumsum()
    edges: Ints = np.rint(running * (total / running[-1])).astype(np.int64)
    edges[1:] -= edges[:-1].copy()
    return edges
