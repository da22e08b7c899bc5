"""The compiled code that runs policies on the host.

It steps a *block* of 64 controllers at once, one in each SIMD *lane*.

- `packing` turns wirings and networks into flat arrays, and `lane_block` lays them over a block.
- `signal_path` and `forward` compute one control step in every lane, with `path_kernels`.
- `single_network` is the kernel behind `Policy.step`.
- `policy_batch` steps many different networks from Python.
- `offline_signals` recomputes derived signals from a recording.
"""
