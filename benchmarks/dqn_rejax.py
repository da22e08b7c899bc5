"""rejax's side of dqn_speed.py: `dqn_rejax.py STEPS REPEATS` prints steps a CPU second."""

import json
import sys
import time

import gymnax
import jax
import rejax
from gymnax.wrappers.compat import LegacyStepAPIWrapper

STEPS_PER_UPDATE = 2


class Shared(LegacyStepAPIWrapper):
    """rejax wants gymnax's older `step`, and copies its arguments, which this wrapper fails."""

    def __deepcopy__(self, memo):
        return self


steps, repeats = map(int, sys.argv[1:])
cartpole, parameters = gymnax.make("CartPole-v1")
dqn = rejax.DQN.create(
    env=Shared(cartpole),
    env_params=parameters,
    agent_kwargs={"activation": "relu"},
    num_envs=STEPS_PER_UPDATE,
    num_epochs=1,
    batch_size=64,
    buffer_size=10_000,
    fill_buffer=1000,
    learning_rate=1e-3,
    ddqn=False,
    polyak=0.0,
    target_update_freq=256,
    total_timesteps=steps * (repeats + 1),
)


@jax.jit
def train(state):
    iterations = steps // STEPS_PER_UPDATE
    return jax.lax.fori_loop(0, iterations, lambda _, state: dqn.train_iteration(state), state)


state, speeds = dqn.init_state(jax.random.PRNGKey(0)), []
state = jax.block_until_ready(train(state))
for _ in range(repeats):
    began = time.process_time()
    state = jax.block_until_ready(train(state))
    speeds.append(steps / (time.process_time() - began))
print(json.dumps(speeds))
