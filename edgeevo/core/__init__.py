"""The Policy, and what runs one quickly on the host.

Every method produces a Policy, and every exporter, board and evaluator takes one. It is the whole
controller, from raw sensor values to the actuator's command:

    observations -> signal path -> features -> network -> action stage -> action

It computes in float32 with only + - * / and comparisons, in one fixed order, so that a chip gives
the host's bits.

- `policy` joins a wiring and a network, and `policy_file` stores them.
- `inference` holds the kernels that run policies, and `model` defines what a policy is made of.
- `jit` extends numba, and `files` reads and writes users' files safely.
- `errors`, `limits`, `arrays` and `serialization` are used by all of these.
- `libraries` loads only the needed parts of cmaes and onnx.
"""
