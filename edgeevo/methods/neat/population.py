"""NEAT's cycle of generations, for any fitness function."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core import limits
from edgeevo.core.arrays import F64Array, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.inference.policy_batch import PolicyBatch
from edgeevo.core.jit.rng import Purpose, derive_seed
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.activations import CODES
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Actuator, Commands, Label, Scaled, Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Arrays
from edgeevo.methods.neat.genomes import BIAS, SOURCE, Genomes, express
from edgeevo.methods.neat.reproduction import Matings, initial_genomes, reproduce
from edgeevo.methods.neat.scratch import scratch_for
from edgeevo.methods.neat.selection import SelectionConfig, rank_fitness, select
from edgeevo.methods.neat.settings import Breeding
from edgeevo.methods.neat.species import SpeciationConfig, Species, speciate

THRESHOLD_GAIN = 0.1  # the threshold moves by this power of the ratio of species to their target
# The arrays of a snapshot.
GROUPS: dict[str, Any] = {"genomes": Genomes, "parents": Genomes, "species": Species}
ARRAYS = [f"{name}.{field}" for name, group in GROUPS.items() for field in group._fields]


class Population:
    """A NEAT population with an `ask` and `tell` interface, for any fitness function.

    This evolves XOR:

    ```python
    cases = [(0, 0), (0, 1), (1, 0), (1, 1)]
    population = ee.Population(inputs=2, outputs=1)
    for _ in range(100):
        networks = population.ask()
        errors = sum((networks([a, b])[:, 0] - (a ^ b)) ** 2 for a, b in cases)
        population.tell(-errors)
    policy = population.best()
    ```

    Args:
        inputs: The number of inputs of each network.
        outputs: The number of outputs of each network.
        settings: The hyperparameters. By default, `Breeding()`.
        seed: The same seed and fitness values give the same networks.

    Attributes:
        generation: The number of calls of `tell` so far.
    """

    def __init__(
        self, inputs: int, outputs: int, settings: Breeding | None = None, *, seed: int = 0
    ) -> None:
        require_within("inputs", inputs, 1, limits.INPUTS)
        require_within("outputs", outputs, 1, limits.NODES)
        require_within("seed", seed, 0, limits.SEED)
        self.settings = settings or Breeding()
        count = self.settings.population
        genes = count * (inputs + 1) * outputs
        require_within("population x inputs x outputs", genes, 1, limits.GENES)
        self._mutation = self.settings.mutation_config(inputs, outputs)
        self._selection = self.settings.selection_config()
        self._key = np.uint64(derive_seed(seed, Purpose.SEARCH))
        self._all_genomes, self._scratch = np.arange(count), scratch_for(count)
        self._matings = Matings.blank(count)
        self._target_species = int(min(self.settings.species, max(1, count // 10)))
        self._hidden_codes = np.full(limits.NODES, CODES[self.settings.activation], np.int32)
        self._output_codes = np.full(outputs, CODES[self.settings.output_activation], np.int32)
        self.generation = 0
        self._species_made = 0
        self._ancestor: Genomes | None = None
        self._resting = np.zeros(outputs, np.float32)
        self.restart()

    def limit_links(self, links: int) -> None:
        """Let no network grow past this many links from now on, or past `max_links`."""
        self._mutation = self._mutation._replace(max_links=int(min(links, self.settings.max_links)))

    def centre_on(self, outputs: ArrayLike) -> None:
        """Start again, now and at each restart, with biases that are drawn about these values."""
        self._resting = np.asarray(outputs, np.float32)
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
        """Start again from new networks with no hidden node, or from the `descend_from` one."""
        self.threshold = float(self.settings.threshold)
        genomes = self._initial_genomes()
        empty = np.zeros(0, np.int64)
        self.species = Species(empty, empty, np.zeros(0), empty)
        self._parents, self._trained_weight = genomes, genomes.weight
        self._merit = np.zeros(self.settings.population)
        self._set_generation(genomes)

    def _initial_genomes(self) -> Genomes:
        if not self._ancestor:
            key = derive_seed(int(self._key), self.generation)
            genomes = initial_genomes(self.settings.population, self._mutation, key)
            genomes.weight[genomes.marking & SOURCE == BIAS] += np.tile(
                self._resting, self.settings.population
            )
            return genomes
        # The ancestor is the only parent and the one elite of one species. The rest are mutants.
        zero, tied = np.zeros(1, np.int64), np.zeros(1)
        one_species, config = Species(zero, zero, tied, zero), self._selection._replace(elites=1)
        return self._breed(self._ancestor, tied, tied, one_species, config)[0]

    def _breed(
        self,
        parents: Genomes,
        fitness: F64Array,
        merit: F64Array,
        species: Species,
        config: SelectionConfig,
    ) -> tuple[Genomes, Species]:
        matings, shared = self._matings, (self._key, self.generation, self._scratch)
        species = select(parents, fitness, merit, species, config, *shared, matings)
        return reproduce(parents, matings, self._mutation, *shared), species

    def ask(self) -> PolicyBatch:
        """Return this generation's networks. Call them on inputs to get `[network, output]`."""
        return PolicyBatch(self._bare_wiring, self.networks)

    def tell(
        self, fitness: ArrayLike, learned: Networks | None = None, *, inherit: bool = False
    ) -> None:
        """Breed the next generation.

        Args:
            fitness: One number for each network. Higher is better, and NaN is the worst.
            learned: The networks with the weights that they learned in their lifetime, if they
                learned. `best` then returns those weights.
            inherit: Whether offspring inherit the learned weights (Lamarckian evolution).
        """
        fitness = np.asarray(fitness, np.float64)
        if fitness.shape != (self.settings.population,):
            raise InputError(
                f"tell needs one fitness for each of the {self.settings.population} networks, "
                f"not the shape {fitness.shape}."
            )
        fitness = np.fmax(fitness, -np.inf)
        merit = rank_fitness(fitness, self.networks, self.settings.parsimony, self._scratch)
        trained = self.genomes.with_weights_of(learned) if learned else self.genomes
        self._parents = trained if inherit else self.genomes
        self._trained_weight, self._merit = trained.weight, merit
        self.generation += 1
        children, self.species = self._breed(
            self._parents, fitness, merit, self.species, self._selection
        )
        self._set_generation(children)

    def best(self) -> Policy:
        """Return the fittest network of the last `tell`, as a Policy that acts by its outputs."""
        return Policy(self._bare_wiring, self.fittest(1).network(0))

    @cached_property
    def _bare_wiring(self) -> Wiring:
        inputs, outputs = range(self._mutation.inputs), range(self._mutation.outputs)
        actuators = (Actuator(Label(f"output {n}"), -LARGEST, LARGEST, 0.0) for n in outputs)
        labels = tuple(Label(f"input {index}") for index in inputs)
        return Wiring(labels, tuple(map(Scaled, inputs)), Commands(tuple(actuators)))

    def fittest(self, count: int) -> Networks:
        """Return the fittest networks of the last `tell`, best first."""
        trained = self._parents._replace(weight=self._trained_weight)
        return self._express(trained, (-self._merit).argsort(kind="stable")[:count])

    def _express(self, genomes: Genomes, chosen: Ints) -> Networks:
        arrays = express(genomes, chosen, self._mutation.inputs, self._scratch)
        return Networks(self._mutation.inputs, self._hidden_codes, self._output_codes, *arrays)

    def _set_generation(self, genomes: Genomes) -> None:
        """Make `genomes` the current generation, and divide it into species."""
        target, factor = self._target_species, float(self.settings.weight_distance)
        most = 1 if target == 1 else 3 * target
        config = SpeciationConfig(factor, self.threshold, most, self._species_made, self.generation)
        self.species = speciate(
            genomes, self._parents, self._matings, self.species, config, self._scratch
        )
        self._species_made = max(self._species_made, self.species.number.item(-1) + 1)
        adjusted = self.threshold * (len(self.species.number) / target) ** THRESHOLD_GAIN
        self.threshold = min(max(adjusted, 1e-6), 1e6)
        self.genomes, self.networks = genomes, self._express(genomes, self._all_genomes)

    def snapshot(self) -> dict[str, Any]:
        """Return the population's state as arrays and numbers, for `restore`."""
        return {
            "generation": self.generation,
            "threshold": self.threshold,
            "species_made": self._species_made,
            "merit": self._merit,
            "lived_weight": self._trained_weight,
            **dict(zip(ARRAYS, (*self.genomes, *self._parents, *self.species), strict=True)),
        }

    def restore(self, snapshot: Arrays) -> None:
        """Continue from a snapshot."""
        self.generation = int(snapshot["generation"])
        self.threshold = float(snapshot["threshold"])
        self._species_made = int(snapshot["species_made"])
        self._merit, self._trained_weight = snapshot["merit"], snapshot["lived_weight"]
        self.genomes, self._parents, self.species = (
            group._make(snapshot[f"{name}.{field}"] for field in group._fields)
            for name, group in GROUPS.items()
        )
        self.networks = self._express(self.genomes, self._all_genomes)
