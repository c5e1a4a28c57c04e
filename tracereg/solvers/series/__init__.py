"""Serial rows in the models of one response, under the regression's model of the `noise`.

    √w_i e_i = ρ √w_(i−1) e_(i−1) + u_i,    within each task and each unit of a panel

`learning` decides on ρ from the `residuals` of a first fit. With `filtering`, any solver then fits
the filtered rows. Under a family those are its working rows, which makes the fit that of
generalized estimating equations.
"""
