"""The measurements behind the manual's figures, and the targets for speed, memory and score.

    python -m benchmarks --list
    python -m benchmarks speed vs-evosax --avx2

A benchmark is a function marked `@benchmark` in one of four groups: `speed`, `peers`, `scores` and
`boards`. Its docstring says what it measures and how, and it prints Markdown tables. It states each
size twice, as `bench.size(full, tiny)`, so that CI can run the same code quickly with `--tiny`.

`harness` has the options, tables and targets, `measuring` the clocks and memory, `baseline` the
earlier commit that ratios are against, and `networks` the untrained policies that several
benchmarks need. They run on Linux, best on an idle machine.
"""
