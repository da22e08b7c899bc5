"""The data behind each section of the report. Each has a template of the same name.

`replay` records episodes, `schedule` charts a job trace, `baselines` scores the policy beside other
controllers, `stress` charts the stress test, `boards` stores board tests, `network` lays out the
diagram, and `training` charts the run folder's tables.
"""
