"""Distributions of a response given its linear predictor η.

`family` says what each must provide, and `counts`, `binomial`, `gaussian` and `levels` provide it.
A `distribution.Distribution` says which response has which, and holds their learned parameters.
"""
