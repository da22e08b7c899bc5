"""The one training loop, and the run folders that it keeps.

The loop advances a method's Learner, has a Judge choose the champion on episodes of its own,
notices stalls, and stops by a Budget. Its course depends on the seed alone: threads, budgets and
interruptions only decide how far it gets.
"""
