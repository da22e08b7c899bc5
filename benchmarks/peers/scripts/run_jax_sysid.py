"""jax-sysid's side of `vs-jax-sysid`: the cascaded tanks' equations, with an optional network.

    run_jax_sysid.py CSV UNITS    prints the test error and the CPU seconds of the fit

The optimiser's settings are those of the library's example of a custom nonlinear model.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model
from scipy.optimize import least_squares

jax.config.update("jax_enable_x64", True)
KNOWN = 50  # rows of the test log that may set the state


@jax.jit
def step(x, u, parameters):
    """The states are the levels less 5, since the library starts them at 0."""
    logarithms, leaks, *network = parameters
    k1, k2, k3, k4, spill = jnp.array([0.05, 0.05, 0.05, 0.05, 0.5]) * jnp.exp(logarithms)
    k5, k6 = 0.01 * leaks
    if network:
        hidden, output = network
        units = jnp.tanh(hidden @ jnp.concatenate([x / 5, u / 3 - 1, jnp.ones(1)]))
        x = x + 0.1 * output @ jnp.append(units, 1.0)
    lower, upper = jnp.maximum(x + 5, 0.0)
    outflow = k1 * jnp.sqrt(upper + 1e-6) - k5 * upper
    upper += 4 * (k4 * u[0] - outflow)
    spilled = jnp.maximum(upper - 10, 0.0)
    lower += 4 * (outflow * k2 / k1 - k3 * jnp.sqrt(lower + 1e-6) + k6 * lower) + spill * spilled
    return jnp.array([jnp.minimum(lower, 10.0), upper - spilled]) - 5


def main(path, units):
    table = np.genfromtxt(path, delimiter=",", skip_header=1)
    u, u_test, y, y_test = (table[:, [column]] for column in range(4))
    network = [np.random.default_rng(0).normal(0, 0.8, (units, 4)), np.zeros((2, units + 1))]
    began = time.process_time()
    model = Model(2, 1, 1, state_fcn=step, output_fcn=jax.jit(lambda x, u, parameters: x[:1] + 5))
    model.init(params=[np.zeros(5), np.zeros(2), *(network if units else [])])
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=0, lbfgs_epochs=2000, iprint=-1)
    model.fit(y, u)
    seconds = time.process_time() - began

    def errors(start, rows):
        return np.ravel(model.predict(start, u_test[:rows])[0] - y_test[:rows])

    start = least_squares(errors, np.ravel(model.x0), args=(KNOWN,)).x
    print(f"\n{json.dumps([float(np.sqrt(np.mean(errors(start, None) ** 2))), seconds])}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
