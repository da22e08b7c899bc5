"""Figures of what training and boards have done."""
