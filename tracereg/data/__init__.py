"""From users' frames and arrays to typed columns, and the labelled rows of a model.

`containers` wraps any data as a `table`, whose columns `values` reads. `rows` and `partitions` put
the user's labels round a `Block`, in memory and on Dask. `wide` reads a table with holes.
"""
