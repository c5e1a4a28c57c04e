"""The first example of the README: ``python -m tracereg.demo``."""

import tracereg as tr

if __name__ == "__main__":
    formula = "Jul + Aug + Sep + Oct + Nov + Dec ~ ."
    print(tr.rsc(formula, tr.datasets.elnino()).fit().summary())
