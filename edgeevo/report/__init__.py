"""Figures of what training and boards have done.

`curves` draws image files with matplotlib. The rest makes a run's page: each section has a module
that works out what it shows, and a template that writes that as HTML and SVG. `page` joins them.
"""
