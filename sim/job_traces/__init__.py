"""A trace of a parallel machine's jobs, as a task whose policy is a priority function.

An episode replays a window of consecutive jobs on an empty machine. Whenever a job could start, the
policy scores the waiting jobs, one a step, and those of the highest priority start.

- `trace_file` reads a trace.
- `simulator` is the compiled machine and its queue, and `rules` the usual priority functions.
- `backend` runs the simulator as a plant, and `task` makes the Task.
- `schedule` holds the start times of played episodes, and the figures that follow from them.
"""
