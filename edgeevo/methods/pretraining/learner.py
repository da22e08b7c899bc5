"""A learner whose searches each have two stages: a pre-training, and then the method itself."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed
from edgeevo.core.model.network import Network
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Arrays, Generation, Leader, Learner
from edgeevo.methods.common.rescaling import Conversion, rescaled
from edgeevo.methods.common.warm_start import decode_policy, encode_policy
from edgeevo.methods.es.base import FixedTopology
from edgeevo.methods.gradient.bptt import Bptt
from edgeevo.methods.neat.learner import Neat, NeatLearner, first_size
from edgeevo.methods.pretraining.imitation import imitation
from edgeevo.methods.pretraining.plan import RANDOM, Stage
from edgeevo.methods.pruning.lamarckian import with_lifetime_learning
from edgeevo.methods.pruning.pruner import Pruner
from edgeevo.methods.pruning.tuner import Tuner
from edgeevo.methods.scoring import Scorer
from edgeevo.sim.analysis.lqr import lqr
from edgeevo.sim.evaluators.base import Evaluator

UPDATES = 10  # by gradients, in a generation
PRUNING_WORK = 6e9  # in steps times links, for a network that is handed to NEAT
WORKING = 0.5  # the share of successes from which a search is worth refining
NOTHING, NEXT_SEARCH, HAND_OVER = range(3)


class _Progress(NamedTuple):
    """Where a run stands among its stages."""

    seed: int  # of the present learner
    search: int = -1  # the first generation is of random weights, to measure progress from
    is_pretraining: bool = False
    age: int = 0  # generations of the present learner
    due: int = NOTHING  # before the next generation
    success: float = 0.0  # of the search's leader
    scale: float = 0.0  # of the same
    by_gradients: int = -1  # the last stage that handed over what gradients had learned


class PretrainedLearner(Learner):
    """Passes each call to the learner of the present stage.

    After a hand-over that learner has a rescaled wiring, so its candidates are converted.
    """

    def __init__(
        self,
        method: Neat | FixedTopology,
        stages: list[Stage],
        own: Learner,
        seed: int,
        tuned_pid: Network | None,
    ) -> None:
        self.settings, self._stages, self._seed, self.baseline = method, stages, seed, tuned_pid
        self.task = self._declared = own.task  # training changes the first on the way
        self.wiring, self.keeps_sizes, self.pruning = own.wiring, own.keeps_sizes, own.pruning
        self._inner, self._now = _kept_small(own), _Progress(seed)
        self._start = self._leader = encode_policy(None)  # handed over, and to be handed over

    @property
    def _stage(self) -> Stage:
        return (
            RANDOM if self._now.search < 0 else self._stages[self._now.search % len(self._stages)]
        )

    @property
    def wants_probes(self) -> bool:  # type: ignore[override]
        return self._inner.wants_probes and not (self._now.is_pretraining or self._now.due)

    def advance(self, evaluator: Evaluator) -> Generation:
        pruning = 0
        if self._now.due == NEXT_SEARCH:
            self._begin_search(evaluator)
        elif leader := decode_policy(self._leader) if self._now.due else None:
            pruning = self._hand_over(leader, evaluator)
        self._inner.task, now = self.task, self._now
        repeats = UPDATES if now.is_pretraining and isinstance(self._stage.method, Bptt) else 1
        generation = Generation.join([self._inner.advance(evaluator) for _ in range(repeats)])
        self._now = now._replace(age=now.age + 1, due=NEXT_SEARCH if now.search < 0 else NOTHING)
        if now.is_pretraining and now.age >= 2 * self._stage.generations and not self._is_failing:
            self._end_pretraining()
        return generation._replace(steps=generation.steps + pruning)

    def _begin_search(self, evaluator: Evaluator) -> None:
        before, self._start, self._leader = self._now, encode_policy(None), encode_policy(None)
        while True:
            search = self._now.search + 1
            seed = derive_seed(self._seed, Purpose.SEARCH, search) >> 1
            self._now = _Progress(seed, search, by_gradients=before.by_gradients)
            if not self._stage.design:
                break
            if network := self._designed(evaluator):
                self._hand_over(Policy(self.wiring, network), evaluator)
                return
        if self._stage == RANDOM and before.search < 0:  # the first generation's search goes on
            self._now = before._replace(search=search)
        else:
            self._now = self._now._replace(is_pretraining=self._stage != RANDOM)
            self._inner = self._new_learner()

    def _designed(self, evaluator: Evaluator) -> Network | None:
        """Return the network of a classical controller, unless the plant has none that works."""
        if self._stage.design == "pid":
            return self.baseline
        task = self._declared
        with contextlib.suppress(InputError):
            network = imitation(lqr(task), task, self.wiring, evaluator, self._now.seed)
            return network if network and self.settings.allows(network) else None
        return None

    def _hand_over(self, policy: Policy, evaluator: Evaluator) -> int:
        """Begin the method's own search from a policy, and return the steps of pruning it."""
        now, steps = self._now, 0
        if isinstance(self._stage.method, Bptt) and not self._stage.method.saved_states:
            now = now._replace(by_gradients=now.search % len(self._stages))
        self._now = now._replace(is_pretraining=False, age=0)
        if self.keeps_sizes and now.is_pretraining:
            score = Scorer(self.task, evaluator, self.settings.worst, now.scale, PRUNING_WORK)
            small = Pruner(policy, self.tuner, score, now.seed).down_to(
                policy.network, first_size(self.wiring)
            )
            policy, steps = Policy(self.wiring, small), score.steps
        self._start = encode_policy(rescaled(policy, self._declared, evaluator, now.seed))
        self._inner = self._new_learner()
        return steps

    def _new_learner(self) -> Learner:
        """Return a learner at the start of the present stage."""
        task, seed = self._declared, self._now.seed
        if self._now.is_pretraining:
            assert self._stage.method
            return self._stage.method.learner(task, seed, self.wiring)
        if not (start := decode_policy(self._start)):
            return with_lifetime_learning(
                _kept_small(self.settings.learner(task, seed, self.wiring))
            )
        learner = _kept_small(self.settings.refining(start).learner(task, seed))
        return with_lifetime_learning(
            learner, self._gradients if isinstance(self._stage.method, Bptt) else None
        )

    @property
    def tuner(self) -> Tuner:
        """What tunes NEAT's networks."""
        assert isinstance(self.settings, Neat)
        return Tuner(
            self.settings.changed(recurrent=bool(self.settings.recurrent)), self._gradients
        )

    @property
    def _gradients(self) -> Bptt | None:
        """The settings with which gradients last gave a policy that was worth handing over."""
        method = self._stages[self._now.by_gradients].method
        return method if self._now.by_gradients >= 0 and isinstance(method, Bptt) else None

    def candidates(self, most: int) -> Networks:
        if self.baseline and self._now.search < 0:  # so the run's first champion is the PID
            return pack_networks([self.baseline])
        found = self._inner.candidates(most)
        if not len(self._start):
            return found
        convert = Conversion.between(self._inner.wiring, self.wiring)
        return pack_networks([convert(found.network(index)) for index in range(found.size)])

    def mark_best(self, leader: Leader) -> None:
        self._now = self._now._replace(success=leader.success, scale=leader.scale)
        if self._now.is_pretraining:
            self._leader = encode_policy(Policy(self.wiring, leader.network))
            if leader.success >= self._stage.enough:
                self._now = self._now._replace(due=HAND_OVER)
        self._inner.mark_best(leader)

    def refine(self, resolution: float) -> bool:
        """End a pre-training. While other stages are untried, give up a search that is failing."""
        now = self._now
        if now.due or (now.is_pretraining and now.age < self._stage.generations):
            return True
        if self._is_failing and now.search < len(self._stages) - 1 and self._may_restart:
            return False
        if not now.is_pretraining:
            return self._inner.refine(resolution)
        return self._end_pretraining()

    def _end_pretraining(self) -> bool:
        """Ask for a hand-over, and return whether there is anything to hand over."""
        self._now = self._now._replace(due=HAND_OVER if len(self._leader) else NOTHING)
        return bool(len(self._leader))

    @property
    def _is_failing(self) -> bool:
        return self.task.defines_success and self._now.success < WORKING

    @property
    def _may_restart(self) -> bool:
        return self._now.is_pretraining or getattr(self.settings, "restarts", None) is not False

    def restart(self) -> None:
        if self._may_restart:
            self._now = self._now._replace(due=NEXT_SEARCH)

    def start_probe(self) -> None:
        self._inner.start_probe()

    def end_probe(self, keep: bool) -> None:
        self._inner.end_probe(keep)

    def metrics(self) -> Mapping[str, float]:
        return {} if self._now.is_pretraining else self._inner.metrics()

    def species_sizes(self) -> Mapping[int, int]:
        return self._inner.species_sizes()

    def snapshot(self) -> dict[str, Any]:
        own = {**self._now._asdict(), "start": self._start, "leader": self._leader}
        return {**self._inner.snapshot(), **{f"stage.{name}": own[name] for name in own}}

    def restore(self, snapshot: Arrays) -> None:
        stored = (np.asarray(snapshot[f"stage.{name}"]).item() for name in _Progress._fields)
        self._now = _Progress._make(stored)
        self._start, self._leader = snapshot["stage.start"], snapshot["stage.leader"]
        self._inner = self._new_learner()
        self._inner.restore(snapshot)


def _kept_small(learner: Learner) -> Learner:
    if isinstance(learner, NeatLearner):
        learner.keep_small(True)
    return learner
