"""NEAT's cycle, for any fitness function."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core import limits
from edgeevo.core.activations import CODES
from edgeevo.core.arrays import Ints
from edgeevo.core.batch import Networks
from edgeevo.core.controllers import Controllers
from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.network import Network
from edgeevo.core.policy import Policy
from edgeevo.core.stages import Actuator, Commands, Label, Scaled, Wiring
from edgeevo.core.streams import Purpose, derive
from edgeevo.methods.learner import Arrays
from edgeevo.methods.neat.breeding import Breeding
from edgeevo.methods.neat.genomes import Genomes, express
from edgeevo.methods.neat.reproduction import found
from edgeevo.methods.neat.selection import Culling, breed, standing
from edgeevo.methods.neat.species import Likeness, Past, Species, speciate

STEERING = 0.1  # the threshold moves by this power of the ratio of species to their target


class Population:
    """Ask for networks, tell their fitness, and the next generation is bred.

    population = Population(inputs=2, outputs=1)
    for _ in range(100):
        networks = population.ask()
        population.tell(-sum((networks([a, b])[:, 0] - (a ^ b)) ** 2 for a, b in CASES))
    policy = population.best()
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
        self._rates, self._culling = self.settings.rates(inputs, outputs), self.settings.culling()
        self._key = derive(seed, Purpose.SEARCH)
        self._hidden_codes = np.full(limits.NODES, CODES[self.settings.activation], np.int32)
        self._output_codes = np.full(outputs, CODES[self.settings.output_activation], np.int32)
        self.generation = 0
        self._species_made = 0
        self._ancestor: Genomes | None = None
        self.restart()

    def descend_from(self, network: Network) -> None:
        """Start again, now and at each restart, from `network` and mutants of it."""
        names = network.activations
        if len(hidden := sorted({*names[: network.hidden]})) > 1:
            raise InputError(
                f"NEAT evolves one kind of hidden node, but this policy has {', '.join(hidden)}. "
                "cma and es can improve its weights."
            )
        if hidden:
            self._hidden_codes = np.full(limits.NODES, CODES[hidden[0]], np.int32)
        self._output_codes = np.array([CODES[name] for name in names[network.hidden :]], np.int32)
        self._ancestor = Genomes.of(network)
        self.restart()

    def restart(self) -> None:
        """Start again from new networks with no hidden node, or from the ancestor."""
        self.threshold = float(self.settings.threshold)
        genomes = self._founders()
        nobody = np.zeros(0, np.int64)
        self.species = Species(nobody, nobody, np.zeros(0), nobody)
        self._parents, self._lived_weight = genomes, genomes.weight
        self._merit = np.zeros(self.settings.population)
        self._admit(genomes, np.zeros(self.settings.population, np.int64), nobody)

    def _founders(self) -> Genomes:
        count = self.settings.population
        if not self._ancestor:
            return found(count, self._rates, derive(self._key, self.generation))
        # One species whose only parent is its one elite: the ancestor unchanged, then its mutants.
        zeros, tied = np.zeros(count, np.int64), np.zeros(count)
        clan, culling = Species(zeros, zeros[:1], tied[:1], zeros[:1]), Culling(1, 0.0, 1)
        rules = self.generation - 1, culling, self._rates, np.uint64(self._key)
        return breed(self._ancestor, tied, zeros, clan, *rules)[0]

    def ask(self) -> Controllers:
        """This generation's networks: call them on inputs to get `[network, output]`."""
        return Controllers(self._bare_wiring, self.networks)

    def tell(
        self, fitness: ArrayLike, learned: Networks | None = None, *, inherit: bool = False
    ) -> None:
        """Breed from a fitness for each network; higher is better, and NaN is the worst.

        `learned` is `networks` with the weights that they learned in their lifetime. `best` gives
        those weights, and with `inherit` so do the parents.
        """
        fitness = np.asarray(fitness, np.float64)
        if fitness.shape != (self.settings.population,):
            raise InputError(
                f"tell needs one fitness for each of the {self.settings.population} networks, "
                f"not the shape {fitness.shape}."
            )
        fitness = np.fmax(fitness, -np.inf)
        ends = self.networks.first_link + self.networks.first_node
        merit = standing(fitness, ends[1:] - ends[:-1], self.settings.parsimony)
        lived = self.genomes.weighted_as(learned) if learned else self.genomes
        self._parents = lived if inherit else self.genomes
        self._lived_weight, self._merit = lived.weight, merit
        order = (-merit).argsort(kind="stable")
        rules = self.generation, self._culling, self._rates, np.uint64(self._key)
        children, family, leaders, best, improved = breed(
            self._parents, fitness, order, self.species, *rules
        )
        self.species = Species(self.species.of, self.species.number, best, improved)
        self.generation += 1
        self._admit(children, family, leaders)

    def best(self) -> Policy:
        """The fittest of the generation last told, as a Policy whose action is its outputs."""
        return Policy(self._bare_wiring, self.fittest(1).network(0))

    @cached_property
    def _bare_wiring(self) -> Wiring:
        inputs, outputs = range(self._rates.inputs), range(self._rates.outputs)
        return Wiring(
            tuple(Label(f"input {index}") for index in inputs),
            tuple(Scaled(index) for index in inputs),
            Commands(
                tuple(Actuator(Label(f"output {n}"), -LARGEST, LARGEST, 0.0) for n in outputs)
            ),
        )

    def fittest(self, count: int) -> Networks:
        """The best of the generation last told, best first."""
        lived = self._parents._replace(weight=self._lived_weight)
        return self.express(lived.subset((-self._merit).argsort(kind="stable")[:count]))

    def express(self, genomes: Genomes) -> Networks:
        arrays = express(genomes, self._rates.inputs)
        return Networks(self._rates.inputs, self._hidden_codes, self._output_codes, *arrays)

    def _admit(self, genomes: Genomes, family: Ints, leaders: Ints) -> None:
        """Make `genomes` the current generation, and divide it into species."""
        target = min(self.settings.species, max(1, self.settings.population // 10))
        most = 1 if target == 1 else 3 * target
        likeness = Likeness(float(self.settings.weight_distance), self.threshold, most)
        past = Past(self.species, self._parents, leaders, self._species_made, self.generation)
        self.species, self._species_made = speciate(genomes, family, past, likeness)
        steered = self.threshold * (len(self.species.number) / target) ** STEERING
        self.threshold = min(max(steered, 1e-6), 1e6)
        self.genomes, self.networks = genomes, self.express(genomes)

    def snapshot(self) -> dict[str, Any]:
        groups: dict[str, Any] = {
            "genomes": self.genomes,
            "parents": self._parents,
            "species": self.species,
        }
        return {
            "generation": self.generation,
            "threshold": self.threshold,
            "species_made": self._species_made,
            "merit": self._merit,
            "lived_weight": self._lived_weight,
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
        self._merit, self._lived_weight = snapshot["merit"], snapshot["lived_weight"]
        self.genomes = Genomes(*(snapshot[f"genomes.{field}"] for field in Genomes._fields))
        self._parents = Genomes(*(snapshot[f"parents.{field}"] for field in Genomes._fields))
        self.species = Species(*(snapshot[f"species.{field}"] for field in Species._fields))
        self.networks = self.express(self.genomes)
