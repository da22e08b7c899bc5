"""Plants, and the playing of episodes on them.

A Task is a plant written as plain functions on tuples. It is compiled once, into a step that moves
a whole block of lanes, and everything uses that step: training, scoring, and the plant behind a
board. An Evaluator plays episodes: policies and seeds in, returns out.
"""
