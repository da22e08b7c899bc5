"""The data behind each section of the report. Each has its own template.

`summary` serves the first screen, `replay` records episodes, `schedule` charts a job trace,
`baselines` scores the policy beside other controllers, `step_responses` measures specifications,
`stress` charts the stress test, `boards` stores board tests, `network` lays out the diagram, and
`training` charts the run folder's tables.
"""
