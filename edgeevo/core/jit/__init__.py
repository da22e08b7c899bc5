"""Everything that touches numba and LLVM, so that a new release of them can break only this.

Other packages write kernels as plain Python on numpy arrays, with these modules:

- `decorators` hands functions to numba. `kernel_cache` stores the machine code under a key that
  `fingerprint` computes, and `skip_codegen` shortens the compilation.
- `simd` is a vector type with a number for each lane, and `soa` stores tuples as columns of lanes.
- `rng` is the counter-based random number generator.
- `addresses` calls functions and reads memory by address.

A plant that has been traced is a `graph`, for which `machine_code` writes vector instructions, with
the maths of `vector_math`, in the loops that `loop_fission` cuts it into. numba compiles any other
plant with these:

- `user_functions` copies the user's functions into a form that numba compiles.
- `math_rewrite` replaces their maths by `vector_math`, so that they get a traced plant's bits.
- `tuple_support` and `array_support` extend what they may do with tuples and arrays.
- `vectorisation` compiles their loop over lanes.
"""
