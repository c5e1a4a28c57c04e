"""Time every operation beside its peers: ``python -m benchmarks [word in a group's name ...]``."""

import sys
import warnings

from benchmarks import (
    completion,
    designs,
    families,
    mixed_tables,
    ordination,
    processes,
    regression,
    selection,
)
from benchmarks.harness import HEADER

# The peers warn about their own convergence, which their errors show anyway.
warnings.filterwarnings("ignore", module="sklearn")

for module in (
    regression,
    selection,
    ordination,
    completion,
    designs,
    families,
    mixed_tables,
    processes,
):
    for group in module.GROUPS:
        if not sys.argv[1:] or any(word in group.__name__ for word in sys.argv[1:]):
            print(f"\n### {group.__doc__.splitlines()[0]}\n")
            print(getattr(module, "HEADER", HEADER))
            for case in group():
                print(case if isinstance(case, str) else case.row(), flush=True)
