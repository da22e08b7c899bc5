"""Turning a plant that is written in Python and numpy into a graph of operations on numbers.

The plant's functions are run once, by an interpreter of their syntax trees, on symbols in place of
the state, the action and the parameters. Arrays, calls, objects and loops of a fixed length all
happen during that run. What is left is straight-line arithmetic, which vectorises across episodes,
can be hashed, and can be differentiated. Where a condition is a symbol, both sides run and are
joined by selects at the end of the `if`, so the graph grows with the code and not with its paths.

Nothing outside the run is patched or changed. What a graph cannot express raises `TraceError`,
with the user's file and line, and the caller then runs the plant some other way.

A graph computes what Python would, but for these points:

- Floats are float64 and integers are int64, also where the plant asks for 32 bits. `np.asarray`
  therefore copies an array if 32 bits are asked for, and never for 64.
- Maths functions and matrix products may differ from numpy's in the last bits, and a constant zero
  in a matrix drops its term even beside a NaN.
- A number that is an integer on one side of a branch and a float on the other is a float, and `~`
  negates a boolean as it does in numpy.
- Sorting, searching, `heaviside`, the largest-item norm and the bounds of `clip` do not treat NaN
  as numpy does.
- Arithmetic never raises: as in numpy, a division by zero gives infinity or NaN.
- A `raise`, a false `assert` or an index out of range makes the step's reward NaN.
- A state is copied from step to step, so two of its parts never share memory.
- A variable that only one side of a branch assigns has that value on the other side too.

`symbols`, `arrays`, `algebra`, `tables`, `complex_numbers` and `library` do arithmetic on symbols.
`source`, `memory`, `indexing`, `loops`, `calls` and `interpreter` run Python, and `tracer` starts
them. `forms` takes states apart, and `draws` is a plant's `random`. The result is a
`core.jit.graph.Graph`, which `sim.backends.traced_kernels` compiles.
"""
