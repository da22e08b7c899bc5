"""NEAT's cycle, for any fitness function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core import limits
from edgeevo.core.activations import CODES
from edgeevo.core.arrays import Doubles, Ints
from edgeevo.core.batch import Networks
from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.core.streams import Purpose, derive, seeds
from edgeevo.methods.learner import Arrays
from edgeevo.methods.neat.breeding import Breeding
from edgeevo.methods.neat.genomes import Genomes, express
from edgeevo.methods.neat.reproduction import found, reproduce
from edgeevo.methods.neat.selection import select, standing
from edgeevo.methods.neat.species import Likeness, Species, speciate

STEERING = 0.1  # the threshold moves by this power of the ratio of species to their target


class Population:
    """Ask for networks, tell their fitness, and the next generation is bred.

    population = Population(inputs=2, outputs=1)
    for _ in range(100):
        outputs = population.ask()(CASES)           # [network, case, output]
        population.tell(-((outputs - WANTED) ** 2).sum(axis=(1, 2)))
    best = population.fittest().network(0)
    """

    def __init__(
        self, inputs: int, outputs: int, settings: Breeding | None = None, *, seed: int = 0
    ) -> None:
        require_within("inputs", inputs, 1, limits.INPUTS)
        require_within("outputs", outputs, 1, limits.NODES)
        require_within("seed", seed, 0, limits.SEED)
        self.settings = settings or Breeding()
        genes = self.settings.population * (inputs + 1) * outputs
        require_within("population x inputs x outputs", genes, 1, limits.GENES)
        self._rates = self.settings.rates(inputs, outputs)
        self._key = derive(seed, Purpose.SEARCH)
        self._hidden_codes = np.full(limits.NODES, CODES[self.settings.activation], np.int32)
        self._output_codes = np.full(outputs, CODES[self.settings.output_activation], np.int32)
        self.generation = 0
        self._species_made = 0
        self.restart()

    def restart(self) -> None:
        """Start again from new networks with no hidden node."""
        self.threshold = float(self.settings.threshold)
        key = derive(self._key, self.generation)
        genomes = found(self.settings.population, self._rates, key)
        nobody = np.zeros(0, np.int64)
        self.species = Species(nobody, nobody, np.zeros(0), nobody)
        self._parents, self._merit = genomes, np.zeros(self.settings.population)
        self._admit(genomes, np.zeros(self.settings.population, np.int64), nobody)

    def ask(self) -> Networks:
        """This generation's networks."""
        return self._networks

    def tell(self, fitness: ArrayLike, genomes: Genomes | None = None) -> None:
        """Breed from a fitness for each network; higher is better, and NaN is the worst.

        `genomes` stands in for the generation's own, if they have changed in their lifetime.
        """
        fitness = np.asarray(fitness, np.float64)
        if fitness.shape != (self.settings.population,):
            raise InputError(
                f"tell needs one fitness for each of the {self.settings.population} networks, "
                f"not the shape {fitness.shape}."
            )
        fitness = np.fmax(fitness, -np.inf)
        ends = self._networks.first_link + self._networks.first_node
        merit = standing(fitness, ends[1:] - ends[:-1], self.settings.parsimony)
        brood, self.species = select(fitness, merit, self.species, self.generation, self.settings)
        self._parents, self._merit = genomes or self.genomes, merit
        self.generation += 1
        key = seeds(self._key, 1, self.generation)[0]
        children, family = reproduce(self._parents, brood, self._rates, key)
        self._admit(children, family, brood.ranked[brood.first])

    def fittest(self, count: int = 1) -> Networks:
        """The best of the generation last told, best first."""
        return self.express(self._parents.subset((-self._merit).argsort(kind="stable")[:count]))

    def express(self, genomes: Genomes) -> Networks:
        arrays = express(genomes, self._rates.inputs)
        return Networks(self._rates.inputs, self._hidden_codes, self._output_codes, *arrays)

    def _admit(self, genomes: Genomes, family: Ints, leaders: Ints) -> None:
        """Make `genomes` the current generation, and divide it into species."""
        target = min(self.settings.species, max(1, self.settings.population // 10))
        most = 1 if target == 1 else 3 * target
        likeness = Likeness(float(self.settings.weight_distance), self.threshold, most)
        home, ancestor = speciate(genomes, family, self._parents, leaders, likeness)
        old, new = ancestor[ancestor >= 0], np.count_nonzero(ancestor < 0)
        self.species = Species(
            home,
            np.concatenate([self.species.number[old], self._species_made + np.arange(new)]),
            np.concatenate([self.species.best[old], np.full(new, -np.inf)]),
            np.concatenate([self.species.improved[old], np.full(new, self.generation)]),
        )
        self._species_made += int(new)
        self.threshold = min(max(self.threshold * (len(ancestor) / target) ** STEERING, 1e-6), 1e6)
        self.genomes, self._networks = genomes, self.express(genomes)

    def snapshot(self) -> dict[str, Any]:
        groups = {"genomes": self.genomes, "parents": self._parents, "species": self.species}
        return {
            "generation": self.generation,
            "threshold": self.threshold,
            "species_made": self._species_made,
            "merit": self._merit,
            **{
                f"{name}.{k}": v
                for name, group in groups.items()
                for k, v in group._asdict().items()
            },
        }

    def restore(self, snapshot: Arrays) -> None:
        self.generation = int(snapshot["generation"])
        self.threshold = float(snapshot["threshold"])
        self._species_made = int(snapshot["species_made"])
        self._merit: Doubles = snapshot["merit"]
        self.genomes = Genomes(*(snapshot[f"genomes.{field}"] for field in Genomes._fields))
        self._parents = Genomes(*(snapshot[f"parents.{field}"] for field in Genomes._fields))
        self.species = Species(*(snapshot[f"species.{field}"] for field in Species._fields))
        self._networks = self.express(self.genomes)
