"""What neighbouring cells say about a table's holes, beyond its low-rank fit.

`order` finds the axes whose order matters, and `layout` arranges the table as lines. These get the
Gaussian model of `lines`, with the prior in `wishart` and the autoregression in `lags`. `blanks`
interpolates times without any cell. `fills` puts these together, and `draws` imputes from them,
with `extrapolation` for holes that are unlike the observed cells, and `levels` for categories.
"""
