"""One Gaussian solver for each design. Each package's ``solver.fit`` is a `core.solver.Solver`."""
