"""The HTML report of a policy, and plots of learning curves.

The report is one self-contained file. Each module in `sections` works out what one section shows,
and its template in `templates/` writes that as HTML and SVG.

- `page` holds all that a report shows, and renders it.
- `collect` runs the episodes that the baselines, the replay and the stress test need.
- `previous_page` takes sections over from the report that is being replaced.
- `fit_page` is the page of a system identification, with the same charts and styles.
- `svg_charts` lays out the report's charts.
- `learning_curves` is apart from the report: it plots comparisons with matplotlib.
"""
