"""CMA-ES (Hansen 2016), through the `cmaes` library."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.core.inference.packing import Networks
from edgeevo.core.libraries import optimiser_class
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.base import Arrays, Generation
from edgeevo.methods.es.base import FixedTopology, FixedTopologyLearner
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task

FULL_COVARIANCE = 128  # above this many parameters, the cubic cost calls for sep-CMA-ES
LARGEST_VALUE = 1e4  # of a coordinate, since sigma can grow for ever if scale changes no action
FEWEST_EPISODES, MOST_EPISODES = 8, 128
MEMBER_EFFORT = 2000  # the library's work for one sample costs about as much as this many steps
# The library saves itself only by pickle. These are the attributes that a generation changes.
STATE = ("_mean", "_sigma", "_C", "_p_sigma", "_pc", "_g")


@dataclass(frozen=True, kw_only=True)
class Cma(FixedTopology):
    """CMA-ES, on the weights of a small MLP or an existing policy. It needs few episodes.

    Covariance matrix adaptation learns the shape of the noise as well as its mean: see Hansen
    (2016), "The CMA Evolution Strategy: A Tutorial". Above 128 parameters the covariance is
    diagonal (sep-CMA-ES).

    ```python
    run = ee.train(task, ee.Cma(from_="runs/pendulum-neat-1"))
    ```
    """

    name: ClassVar[str] = "cma"
    default_hidden: ClassVar[tuple[int, ...]] = (8,)

    population: int = 32
    """The number of networks in a generation."""
    noise: float | None = None
    """The initial step size (sigma), in typical weights. By default 1, or 0.2 with --from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("population", self.population, 4, 1024)
        self.require_episodes(self.population)
        if self.noise is not None:
            require_within("noise", self.noise, 1e-6, 100)

    def for_few_episodes(self) -> Self:
        """Return the settings with 10 members of one episode each, where none were given."""
        reduced = {} if self.from_ is None else {"noise": 0.14}
        return self.with_defaults(population=10, episodes=1, **reduced).changed(plain=True)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "CmaLearner":
        """Start CMA-ES on a task."""
        return CmaLearner(self, task, seed, wiring)


class CmaLearner(FixedTopologyLearner):
    """The state of CMA-ES, which is an optimiser of the `cmaes` library."""

    def __init__(self, settings: Cma, task: Task, seed: int, wiring: Wiring | None) -> None:
        self.settings = settings
        super().__init__(settings, task, seed, wiring)

    def restart(self) -> None:
        settings = self.settings
        self.require_population_fits(settings.population)
        kind = optimiser_class("CMA" if self.space.size <= FULL_COVARIANCE else "SepCMA")
        noise = settings.noise or (0.2 if self.start else 1.0)
        mean = self.initial_point().astype(np.float64)
        self.optimiser = kind(mean, noise, population_size=settings.population)
        self.episodes = settings.initial_episodes(self.task, FEWEST_EPISODES)
        self.best = mean[None]  # of the last generation's members, best first

    def advance(self, evaluator: Evaluator) -> Generation:
        points = self.draw().clip(-LARGEST_VALUE, LARGEST_VALUE)
        fitness, generation = self.play(evaluator, points, self.episodes)
        with _one_blas_thread():
            self.optimiser.tell(list(zip(points, -fitness, strict=True)))
        self.best = points[np.argsort(-fitness, kind="stable")[:2]]
        return generation._replace(effort=int(len(points) * MEMBER_EFFORT / self.task.step_cost))

    def draw(self) -> F64Array:
        """Sample `[member, parameter]` as the library's `ask` would, but factorise only once."""
        optimiser = self.optimiser
        optimiser.reseed_rng(self.noise_key() % 2**32)
        normals = optimiser._rng.randn(self.settings.population, self.space.size)
        with _one_blas_thread():
            factors = optimiser._eigen_decomposition()
            if self.space.size > FULL_COVARIANCE:
                steps = factors * normals
            else:
                axes, lengths = factors
                steps = ((axes * lengths) @ normals[..., None])[..., 0]
        return optimiser.mean + optimiser._sigma * steps  # type: ignore[no-any-return]

    def best_candidates(self, most: int) -> Networks:
        points = np.vstack([self.optimiser.mean, self.best], dtype=np.float32)
        return self.space.networks(points[:most])

    def refine(self, resolution: float) -> bool:
        """Double the episodes per member, unless the user gave their number."""
        if self.settings.episodes or not 1 < self.episodes < MOST_EPISODES:
            return False
        self.episodes *= 2
        return True

    def metrics(self) -> dict[str, float]:
        covariance = self.optimiser._C
        variances = covariance.diagonal() if covariance.ndim == 2 else covariance
        return {
            "noise": float(self.optimiser._sigma * np.sqrt(variances.mean())),
            "weight_size": float(np.sqrt(np.mean(self.optimiser.mean**2))),
            "episodes_each": self.episodes,
        }

    def search_state(self) -> dict[str, Any]:
        state = {f"cma{name}": np.array(getattr(self.optimiser, name)) for name in STATE}
        return {**state, "best": self.best, "episodes": self.episodes}

    def load_state(self, state: Arrays) -> None:
        self.restart()  # the library keeps the last covariance's factors
        for name in STATE:
            array = state[f"cma{name}"]
            setattr(self.optimiser, name, array.copy() if array.ndim else array.item())
        self.best, self.episodes = state["best"], int(state["episodes"])


def _one_blas_thread() -> Any:
    """Limit BLAS to one thread. More would change the last bits, and slow such small matrices."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
