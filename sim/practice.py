"""The lanes kernel for episodes that explore, learn or are recorded.

A lane follows one course: when an episode ends, the next begins in the same lane with the same,
changed, weights.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Ints, Singles, Words
from edgeevo.core.batch import Networks, Stages
from edgeevo.core.block import Block, copy_lane, new_block
from edgeevo.core.forward import choose, decide, propagate, remember, sense
from edgeevo.core.jit import inline, kernel
from edgeevo.core.maths import from_bits
from edgeevo.core.signal_path import carry, derive
from edgeevo.core.vectors import LANES, store
from edgeevo.sim import plant_template, td
from edgeevo.sim.compiled_plant import PlantHandle, call_advance
from edgeevo.sim.evaluator import Episodes
from edgeevo.sim.exploration import exploration_draw, explore
from edgeevo.sim.holdings import Folding, copy_in, copy_out, fold, follow
from edgeevo.sim.lesson import Learned, Lesson
from edgeevo.sim.logbook import Log, Page, enlarged, is_full, note_observation, note_outcomes
from edgeevo.sim.plant_template import AGE, RUNNING, SEED, STATUS, TERMINATED
from edgeevo.sim.rollout import STOP, move_lane, new_words, record, take_number
from edgeevo.sim.rollout import begin as begin_episode
from edgeevo.sim.td import DECAY, EXPLORATION, NEXT_ACTION, ONWARD, RATE, REWARD, Pupils


class Practice(NamedTuple):
    """All that the threads share."""

    plant: PlantHandle
    stages: Stages
    networks: Networks
    lesson: Lesson
    explores: bool  # in any episode
    block_size: int  # courses
    signals: Ints
    played: Episodes
    learned: Learned  # has no episodes if nothing learns
    log: Log  # for Python only


def for_kernel(job: Practice) -> Practice:
    return job._replace(log=None)  # type: ignore[arg-type]


COURSE, EPISODE = range(2)  # rows of `seats`


def practise_blocks(job: Practice) -> None:
    lesson, learning = job.lesson, len(job.learned.weights) > 0
    alone = job.networks.size == len(lesson.players) == 1 and (learning or len(lesson.seeds) > 1)
    if alone and not job.log.wanted:
        from edgeevo.sim.solo import practise_solo  # it takes its steps from this module

        practise_solo(job)
        return
    # A trace goes on changing the weights of cells that a lane has left.
    stages, networks, folding = fold(job.stages, job.networks, learning and lesson.rule.trace == 0)
    folded = for_kernel(job._replace(stages=stages, networks=networks))
    job.log.pages.append(_practise_blocks(folded, folding, job.log.new_page()))


@kernel
def _practise_blocks(job: Practice, folding: Folding, page: Page) -> Page:
    words, seats = new_words(job.plant), np.zeros((2, LANES), np.int64)
    while not job.signals[STOP]:
        waiting = take_number(job.signals) * job.block_size
        players = job.lesson.players[waiting : waiting + job.block_size]
        if not len(players):
            break
        block = new_block(job.stages, job.networks, players)
        pupils = td.new_pupils(block, job.lesson.rule, folding, job.networks, players)
        busy, last = 0, waiting + len(players)
        while (busy or waiting < last) and not job.signals[STOP]:
            if is_full(page):
                page = enlarged(page)
            while busy < LANES and waiting < last:
                copy_in(block, pupils.own, busy, folding, job.networks, job.lesson.players[waiting])
                seats[COURSE, busy], seats[EPISODE, busy] = waiting, job.lesson.first[waiting]
                begin(job, block, pupils.facts, words, busy, job.lesson.first[waiting])
                busy, waiting = busy + 1, waiting + 1
            busy = practise(job, block, pupils, words, seats, page, busy, waiting < last)
    return page


@inline
def practise(
    job: Practice,
    block: Block,
    pupils: Pupils,
    words: Words,
    seats: Ints,
    page: Page,
    busy: int,
    others_wait: bool,
) -> int:
    """Step until the page is full or a lane is wanted, and return how many lanes are then busy."""
    ended, fewest = 1, LANES if others_wait else 1
    while busy >= fewest and not is_full(page) and not job.signals[STOP]:
        if ended and len(pupils.own.held):  # new episodes must take up their cells
            derive(job.stages, block)
            follow(pupils.folding.stages, block, pupils.own, busy)
        decide(job.stages, block)
        remember(block)
        recorded = busy if len(page.place) else 0
        for lane in range(recorded):
            note_observation(page, block, words, lane, seats[EPISODE, lane])
        ended = act(job, block, pupils.facts, words, busy)
        note_outcomes(page, block, pupils.facts[REWARD], recorded)
        if len(job.learned.weights):
            sense(job.stages, pupils.ahead)
            follow(pupils.folding.stages, pupils.ahead, pupils.own, busy)
            propagate(pupils.ahead)
            plan(job, pupils.ahead, pupils.facts, words, busy)
            td.learn(job.stages, block, pupils, job.lesson.rule)
        lane = busy
        for _ in range(ended):
            lane -= 1
            while np.int64(words[STATUS, lane]) == RUNNING:
                lane -= 1
            if recorded:
                note_observation(page, block, words, lane, seats[EPISODE, lane])
            busy = finish(job, block, pupils, words, seats, lane, busy)
    return busy


@inline
def begin(
    job: Practice, block: Block, facts: Singles, words: Words, lane: int, episode: int
) -> None:
    begin_episode(job.plant, block, words, lane, job.lesson.seeds[episode])
    facts[RATE, lane] = job.lesson.rate[episode]
    facts[EXPLORATION, lane] = job.lesson.exploration[episode]


@inline
def act(job: Practice, block: Block, facts: Singles, words: Words, busy: int) -> int:
    """Explore, step the plant and note what came of it. Returns how many episodes ended."""
    rule = job.lesson.rule
    for lane in range(busy if job.explores or rule.sarsa or rule.trace > 0 else 0):
        age, greedy = np.int64(words[AGE, lane]), block.action[0, lane]
        if rule.sarsa and age > 0:
            block.action[0, lane] = facts[NEXT_ACTION, lane]
        else:
            draw, amount = exploration_draw(words[SEED, lane], age), facts[EXPLORATION, lane]
            block.action[0, lane] = explore(job.stages, block, lane, greedy, amount, rule, draw)
        # Watkins: what follows an exploring action says nothing about the greedy ones before it.
        on_policy = (age > 0) & (rule.sarsa | (block.action[0, lane] == greedy))
        facts[DECAY, lane] = rule.discount * rule.trace * on_policy

    carry(job.stages, block)
    arguments = words, block.observation, block.action, busy, job.plant.max_steps
    ended: int = call_advance(job.plant.advance, arguments)

    for lane in range(busy):
        facts[REWARD, lane] = from_bits(words[plant_template.REWARD, lane])
    for lane in range(busy):
        # A time limit is no terminal state: the value beyond it still counts.
        facts[ONWARD, lane] = 0.0 if np.int64(words[STATUS, lane]) == TERMINATED else rule.discount
    return ended


@inline
def plan(job: Practice, ahead: Block, facts: Singles, words: Words, busy: int) -> None:
    """Sarsa chooses its next action before it learns, and then keeps to it."""
    if job.lesson.rule.sarsa:
        store(facts, NEXT_ACTION, choose(job.stages, ahead)[0] + job.stages.start)
        for lane in range(busy):
            greedy, amount = facts[NEXT_ACTION, lane], facts[EXPLORATION, lane]
            draw = exploration_draw(words[SEED, lane], np.int64(words[AGE, lane]))
            chosen = explore(job.stages, ahead, lane, greedy, amount, job.lesson.rule, draw)
            facts[NEXT_ACTION, lane] = chosen


@inline
def finish(
    job: Practice, block: Block, pupils: Pupils, words: Words, seats: Ints, lane: int, busy: int
) -> int:
    """End a lane's episode, and return how many lanes are then busy."""
    course, episode = seats[COURSE, lane], seats[EPISODE, lane]
    record(job.plant, block, words, lane, job.played, episode)
    if len(job.learned.weights):
        into = job.learned.weights[job.learned.first[episode] :]
        copy_out(block, pupils.own, lane, job.networks, job.lesson.players[course], into)
    if episode + 1 < job.lesson.first[course + 1]:
        seats[EPISODE, lane] += 1
        begin(job, block, pupils.facts, words, lane, episode + 1)
        return busy
    move_lane(block, words, busy - 1, lane)
    copy_lane(seats, busy - 1, lane)
    td.move_pupil(pupils, busy - 1, lane)
    return busy - 1
