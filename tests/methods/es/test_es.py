"""ES and CMA-ES, and the parts that they share."""

import pickle

import numpy as np
import pytest
from scipy import stats
from support.commands import facts, refusal

import edgeevo as ee
from edgeevo.core.jit.rng import Purpose, Stream, derive_seed, seeds
from edgeevo.core.model.network import Node
from edgeevo.core.model.wiring import Axis, Grid, Label, Scaled, Wiring
from edgeevo.methods.common.mlp import MlpLayout
from edgeevo.methods.common.observation_normaliser import InputMoments, Normalisation
from edgeevo.methods.es.antithetic import MirroredPairs, centred_ranks
from edgeevo.methods.es.openai_es import EXPLORATORY, STANDARD
from edgeevo.methods.es.parameterisation import WeightSpace
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.training import restarts, state, training_step

BOTH = pytest.mark.parametrize("method", [ee.Es, ee.Cma])

DRIFT = ee.Task(
    lambda p, random: (5.0, random.uniform(-1, 1)),
    lambda s, guess, p, random: ((s[0] + 0.1 * s[1], s[1]), -abs(guess - s[1]), False),
    observe=lambda state, p: state[0],
    observations=["position"],
    inputs=[ee.Rate("position")],
    action=ee.Continuous(-1, 1),
    dt=0.1,
    max_steps=20,
)


def plain_wiring(count):
    return Wiring((Label("x"),) * count, tuple(map(Scaled, range(count))), ee.Discrete(2).stage())


def pairs_around(centre, count, noise=0.1, **weighing):
    return MirroredPairs(None, None, None, np.float32(centre), noise, count, 7, 8, 1, 0, **weighing)


class Sliced(Evaluator):
    """An evaluator with workers of uneven shares, which pickles all that travels."""

    def __init__(self, lanes, cuts):
        self.lanes, self.cuts, self.traffic = lanes, cuts, 0

    def map(self, job, task, count):
        order, shares = pickle.dumps(job), np.split(np.arange(count), self.cuts)
        answers = [pickle.dumps(pickle.loads(order)(self.lanes, task, each)) for each in shares]
        self.traffic = len(order) + sum(map(len, answers))
        return list(map(pickle.loads, answers))


def test_noise_is_mirrored_normal_and_independent():
    points = pairs_around(np.full(300, 2.0), 200, noise=0.5).points(np.arange(200))
    assert points[::2] + points[1::2] == pytest.approx(4, abs=1e-6)
    noise = (points[::2] - 2) / 0.5
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    for correlations in (np.corrcoef(noise), np.corrcoef(noise.T)):
        assert np.abs(np.triu(correlations, 1)).max() < 0.35


def test_ranks_are_scipys_with_ties_shared():
    values = np.random.default_rng(0).integers(0, 9, 40).astype(float)
    assert centred_ranks(values) == pytest.approx((stats.rankdata(values) - 1) / 39 - 0.5)
    for ranked in True, False:
        assert not pairs_around(np.zeros(5), 10, ranked=ranked).gradient(np.full(20, -200.0)).any()


@pytest.mark.parametrize("weighing", [{}, {"top_heavy": True}, {"ranked": False}])
def test_the_gradient_matches_finite_differences_however_hard_each_groups_start_is(weighing):
    def height(x):
        return np.sin(x).sum(axis=-1) - (x[..., 0] * x[..., 1]) ** 2

    random = np.random.default_rng(0)
    centre, nudges = random.normal(size=10), 1e-5 * np.eye(10)
    slope = (height(centre + nudges) - height(centre - nudges)) / 2e-5
    pairs = pairs_around(centre, 4000, 0.01, **weighing)
    luck = 100 * random.normal(size=500).repeat(16)
    gradient = pairs.gradient(height(pairs.points(np.arange(4000)).astype(float)) + luck)
    assert gradient @ slope > 0.995 * np.linalg.norm(gradient) * np.linalg.norm(slope)


def test_top_heavy_ranks_head_for_a_narrow_peak_that_even_ranks_pass_by():
    def direction(top_heavy):
        pairs = pairs_around([0.0], 4000, 1.0, top_heavy=top_heavy)
        x = pairs.points(np.arange(4000))[:, 0].astype(float)
        return pairs.gradient(np.where(abs(x - 1.5) < 0.35, 5.0, -np.tanh(x) * (abs(x) < 1)))[0]

    assert direction(top_heavy=False) < 0 < direction(top_heavy=True)


def test_only_a_large_generation_of_a_new_network_on_a_cheap_plant_is_exploratory():
    cheap, expensive = ee.load_task("pendulum"), ee.load_task("gym:Pendulum-v1")
    assert ee.Es().config(cheap) == EXPLORATORY and ee.Es(population=64).config(cheap) == STANDARD
    assert ee.Es(binary=True).config(cheap) == STANDARD
    assert ee.Es(from_="a.json").config(cheap) == STANDARD._replace(noise=0.1, rate=0.04)
    stated = ee.Es(population=256, weight_decay=0).config(expensive)
    assert stated == STANDARD._replace(population=256, episodes=1, weight_decay=0)


@pytest.mark.parametrize(("noise", "later"), [(None, 1.0), (0.5, 0.5)])
def test_searches_after_the_first_have_twice_the_noise_unless_it_is_stated(noise, later):
    learner = ee.Es(noise=noise).learner(DRIFT, seed=0)
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
    learner.start_probe()
    assert learner.metrics()["noise"] == later
    learner.end_probe(keep=False)
    assert learner.metrics()["noise"] == 0.5


def test_a_restarted_search_refines_where_it_did_best():
    learner = ee.Es().learner(DRIFT, seed=0)
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
        learner.restart()
        learner.advance(lanes)
        learner.mark_best(None)
        best = learner.average.copy()
        learner.advance(lanes)
    assert (learner.centre != best).any()
    assert learner.refine(0.0) and (learner.centre == best).all()


def test_folded_weights_act_as_a_net_on_normalised_observations():
    random, layout, wiring = np.random.default_rng(0), MlpLayout(3, (5, 4), 2), plain_wiring(3)
    seen = random.normal([10, -3, 0], [2, 0.1, 300], (1000, 3)).astype(np.float32)
    moments = InputMoments.of(wiring, seen[:100]).joined(InputMoments.of(wiring, seen[100:]))
    space, points = WeightSpace.dense(layout), random.normal(size=(2, layout.size))
    folded = space.networks(points.astype(np.float32), moments.normalisation()).network(1)
    values = stats.zscore(seen.astype(float))
    for weight, bias in layout.layers(points[1] * space.unit):
        sums = values @ weight.T + bias
        values = np.tanh(sums)
    assert ee.Policy(wiring, folded).step(seen).values == pytest.approx(sums, abs=1e-4)


def test_still_rare_and_one_hot_inputs_are_never_blown_up():
    features = (Grid((Axis(0, 0.0, 1.0, 2),)), Scaled(0), Scaled(1), Scaled(2), Scaled(3))
    wiring, seen = Wiring((Label("x"),) * 4, features, ee.Discrete(2).stage()), np.zeros((9999, 4))
    seen[:, 0], seen[0, 1], seen[::2, 2], seen[:, 3] = 5, 1, 1e-9, 1e6 + np.arange(9999) % 2
    mean, gain = InputMoments.of(wiring, seen.astype(np.float32)).normalisation()
    assert mean[:3].tolist() == [0, 0, 5]
    assert gain == pytest.approx([1, 1, 1, 8, 20, 1e-3], rel=1e-3)


def test_no_point_makes_a_network_that_is_out_of_bounds():
    space = WeightSpace.dense(MlpLayout(2, (), 2))
    huge = Normalisation(np.float32([1e12, -1e12]), np.float32([20, 20]))
    network = space.networks(np.float32([[0, 0, 1e20, 1, -1e20, 1]]), huge).network(0)
    assert np.abs(network.bias).min() == np.abs(network.weight).max() == np.float32(1e12)


def test_slicing_among_workers_changes_nothing_and_no_noise_travels():
    task, method, ends = ee.load_task("cartpole"), ee.Es(hidden=(32, 32), population=200), []
    with ee.Lanes(1) as lanes:
        for evaluator in (lanes, Sliced(lanes, [1, 3, 50])):
            learner = method.learner(task, seed=0)
            returns = [learner.advance(evaluator).returns for _ in range(3)]
            ends.append((returns, learner.snapshot()))
    np.testing.assert_equal(*ends)
    assert ends[0][1]["moments"][0, 0] > 100
    assert evaluator.traffic < 10 * learner.centre.nbytes  # the members' weights would be 200 times


def test_normalisation_finds_a_signal_that_is_small_beside_its_declared_range():
    def follow(x, push, p, random):
        return random.normal(0.5, 0.06), -abs(push - (x - 0.5) / 0.2), False

    task = ee.Task(
        lambda p, random: 0.5,
        follow,
        action=ee.Continuous(-1, 1),
        observations=[ee.Signal("x", scaled=False)],
        max_steps=20,
    )
    normalised, raw = (
        ee.train(task, ee.Es(hidden=(), rate=0.02, raw_inputs=raw), generations=25).champion
        for raw in (False, True)
    )
    assert normalised.act([0.6]) == pytest.approx(0.5, abs=0.1) and raw.act([0.6]) < 0.2


def test_weight_decay_alone_moves_a_centre_on_flat_ground():
    task = ee.load_task("mountain-car").with_parameters(goal=9)
    learner = ee.Es(population=8, rate=0.5, weight_decay=0.1).learner(task, seed=0)
    before = learner.snapshot()["centre"]
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
    assert learner.centre == pytest.approx(0.95 * before)


@pytest.mark.parametrize(
    ("method", "name", "threshold"),
    [(ee.Es(), "mountain-car", -110), (ee.Es(), "pendulum", -200), (ee.Cma(), "pendulum", -200)],
)
def test_it_learns(method, name, threshold):
    run = ee.train(ee.load_task(name), method, target=threshold + 5, generations=1000, threads=1)
    assert run.stopped_by == "target" and run.score.mean > threshold


def test_a_binary_net_balances_the_pole_with_signs_alone():
    run = ee.train(ee.load_task("cartpole"), ee.Es(binary=True), threads=1)
    network = run.champion.network
    assert set(network.weight) == {-1, 1} and network.activations[:16] == ("sign",) * 16
    assert run.score.mean > 475


def test_a_binary_net_can_command_less_than_its_actuators_stops():
    policy = ee.train(ee.load_task("pendulum"), ee.Es(binary=True), generations=3).champion
    torques = policy.step(np.random.default_rng(0).normal(size=(500, 3))).action
    assert set(policy.network.weight) == {-1, 1} and len(np.unique(torques)) > 4


@BOTH
def test_ignoring_the_alive_bonus_changes_the_search_but_not_the_score(method):
    task, episodes = ee.load_task("cartpole"), []
    for bonus in (0, 2):  # with 2, a step costs more than it pays
        run = ee.train(task, method(alive_bonus=bonus), generations=15, threads=1)
        episodes.append(run.returns[-128:].mean())
    assert episodes[0] > 100 and 8 < episodes[1] < 15


GAMBLE = ee.Task(  # a stake wins 1 in four episodes of five, and else loses `loss`
    lambda p, random: random.random() < 0.2,
    lambda unlucky, stake, p, random: (unlucky, stake * (-p.loss if unlucky else 1.0), False),
    observe=lambda unlucky, p: 0.0,
    action=ee.Continuous(0, 1),
    parameters={"loss": 2.0},
    max_steps=1,
)


def stake_after(method, task):
    learner = method.learner(task, seed=0)
    with ee.Lanes(1) as lanes:
        for _ in range(25):
            learner.advance(lanes)
    return ee.Policy(learner.wiring, learner.candidates(1).network(0)).act([0.0])[0]


@BOTH
def test_ranking_by_the_worst_episodes_picks_the_safe_arm(method):
    assert stake_after(method(hidden=(), episodes=32), GAMBLE) > 0.9
    assert stake_after(method(hidden=(), episodes=32, worst=0.25), GAMBLE) < 0.1
    assert method(worst=0.05).learner(GAMBLE, seed=0).episodes == 20


def test_ranks_overlook_a_rare_disaster_so_a_refined_search_follows_the_returns():
    task, few = GAMBLE.with_parameters(loss=20), {"hidden": (), "population": 512, "episodes": 1}
    assert stake_after(ee.Es(**few), task) > 0.9
    assert stake_after(ee.Es(**few, raw_returns=True), task) < 0.1
    learner = ee.Es().learner(task, seed=0)
    assert [learner.ranked for _ in range(3) if learner.refine(0.0)] == [True, False, False]


@pytest.mark.parametrize("method", [ee.Es(), ee.Es(binary=True), ee.Cma(hidden=(2,))])
def test_it_learns_from_a_signal_path(method):
    """A position shows nothing of the speed to be matched, but its rate does."""
    run = ee.train(DRIFT, method, generations=40, threads=1)
    assert run.score.mean > -5  # blind, each of the 20 steps loses 0.5


def test_the_normaliser_sees_the_derived_signals():
    learner = ee.Es().learner(DRIFT, seed=0)
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
    starts = seeds(derive_seed(0, Purpose.TRAINING, 0), learner.episodes).tolist()
    speeds, (feature,) = [Stream(start).uniform(-1, 1) for start in starts], learner.wiring.features
    rates = np.outer(speeds, np.arange(21) > 0)  # an episode's first rate is 0
    mean, gain = learner.moments.normalisation()
    assert mean[0] / feature.gain + feature.centre == pytest.approx(rates.mean(), abs=1e-4)
    assert gain[0] * feature.gain == pytest.approx(1 / rates.std(), rel=1e-3)


@pytest.mark.parametrize("hidden", [(3,), (12, 12)], ids=["full", "diagonal"])
def test_cma_draws_the_members_that_its_library_would(hidden):
    learner = ee.Cma(population=8, hidden=hidden).learner(ee.load_task("pendulum"), seed=0)
    with ee.Lanes(1) as lanes:
        for _ in range(3):
            learner.advance(lanes)
    ours = learner.draw()
    learner.optimiser.reseed_rng(learner.noise_key() % 2**32)
    assert ours == pytest.approx(np.array([learner.optimiser.ask() for _ in range(8)]), abs=1e-12)


def recurrent_policy(task):
    nodes = [Node("tanh", 0.1, (0, 2, 5), (0.5, -1.0, 0.3)), Node("identity", 0.0, (1, 3), (2, 1))]
    return ee.Policy(wiring_for(task), ee.Network.from_nodes(3, 1, nodes))


@BOTH
def test_a_recurrent_policy_improves_in_its_own_shape_and_resumes_without_its_file(
    method, tmp_path, capsys
):
    task, file = ee.load_task("pendulum"), tmp_path / "start.json"
    ee.save_policy(start := recurrent_policy(task), file)
    train = "train", method.name, "pendulum", "--from", file, "--threads=1"
    facts(capsys, *train, "--generations=5", "--out", tmp_path / "run")
    file.unlink()
    resumed = ee.resume(tmp_path / "run", generations=30, threads=1)
    straight = ee.train(task, method().starting_from(start), generations=30, threads=1)
    assert resumed.champion.digest == straight.champion.digest
    assert resumed.champion.network.source.tolist() == [0, 2, 5, 1, 3]
    assert resumed.score.interval[0] > ee.evaluate(start, task).interval[1]


@BOTH
def test_a_search_that_only_does_harm_keeps_the_start_as_its_champion(method):
    task = ee.load_task("cartpole")
    start = ee.train(task, threads=1).champion
    harmful = method(noise=100, alive_bonus=2).starting_from(start)
    run = ee.train(task, harmful, generations=40, threads=1)
    assert run.returns[-128:].mean() < 50 and run.champion.digest == start.digest


@pytest.mark.parametrize(
    "method",
    [
        ee.Es(population=16, hidden=(4,), episodes=1, noise=0.25, rate=0.2),
        ee.Es(population=16, binary=True),
        ee.Es(hidden=(2,)),
        ee.Cma(population=8, hidden=(3,)),
        ee.Cma(population=8, hidden=(12, 12)),  # too large for a full covariance
    ],
)
def test_resuming_is_exact_across_probes_plateaus_and_restarts(method, tmp_path, monkeypatch):
    monkeypatch.setattr(restarts, "PATIENCE", 1)
    monkeypatch.setattr(training_step, "TRAINING_PER_VALIDATION", 0)
    monkeypatch.setattr(state, "GAIN", 0.5)
    monkeypatch.setattr(restarts, "EVEN_AFTER", 1)
    task, method = ee.load_task("pendulum"), method.changed(plain=True)
    straight = ee.train(task, method, generations=61, threads=2)
    assert straight.history[-1]["restarts"]
    ee.train(task, method, generations=1, out=tmp_path, threads=1)
    for generations in range(13, 62, 12):
        resumed = ee.resume(tmp_path, generations=generations, threads=1)
    assert resumed.champion.digest == straight.champion.digest
    assert np.array_equal(resumed.returns, straight.returns)


@BOTH
def test_a_snapshot_is_plain_data_that_later_generations_leave_alone(method):
    learner = method().learner(ee.load_task("pendulum"), seed=0)
    with ee.Lanes(1) as lanes:
        learner.advance(lanes)
        snapshot = learner.snapshot()
        kept = {name: np.array(value) for name, value in snapshot.items()}
        learner.advance(lanes)
    np.testing.assert_equal(snapshot, kept)
    assert all(array.dtype.kind in "iuf" for array in kept.values())


@BOTH
def test_a_runs_settings_repeat_it(method, tmp_path, capsys):
    train = "train", method.name, "--threads=1", "--out"
    first, second = tmp_path / "first", tmp_path / "second"
    facts(capsys, *train, first, "pendulum", "--hidden=0", "--noise=1", "--generations=3")
    facts(capsys, *train, second, "--config", first / "settings.toml")
    assert (first / "policy.json").read_bytes() == (second / "policy.json").read_bytes()
    assert ee.load_policy(second).network.links == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("es pendulum --population 33", "even"),
        ("es pendulum --noise 0", "noise"),
        ("es pendulum --hidden=900 --hidden=900 --population 1000", "the population must"),
        ("es pendulum --from nowhere.json", "nowhere.json"),
        ("es pendulum --from start.json --binary", "drop --from"),
        ("cma pendulum --from start.json --hidden 8", "drop --hidden"),
        ("cma cartpole --from start.json", "takes 3 observations"),
        ("es pendulum --worst 0.25 --episodes 3", "With --worst 0.25"),
        ("cma pendulum --population 3", "population"),
    ],
)
def test_bad_settings_are_refused(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ee.save_policy(recurrent_policy(ee.load_task("pendulum")), "start.json")
    assert message in refusal(capsys, "train", *arguments.split())
