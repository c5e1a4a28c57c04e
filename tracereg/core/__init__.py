"""The types that join the layers, and the statistics that several solvers share.

    Rows -> Solver(rows, working, options, start) -> Estimate

Nothing here, nor in the solvers, sees a label.
"""
