"""Time every operation beside its peers: ``python -m benchmarks [word in a group's name ...]``.

Each group prints its table as it runs, and the table of docs/performance.md comes last. With
SMALL=1 in the environment only the smallest inputs run, which checks the code and times nothing.
"""

import sys
import time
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
from benchmarks.harness import HEADER, SUMMARY_HEADER

# The peers warn about their own convergence, which their errors show anyway.
warnings.filterwarnings("ignore", module="sklearn")

MODULES = regression, selection, ordination, families, completion, mixed_tables, designs, processes


def main():
    summary = [SUMMARY_HEADER]
    for module in MODULES:
        for group in module.GROUPS:
            if not sys.argv[1:] or any(word in group.__name__ for word in sys.argv[1:]):
                print(f"\n### {group.__doc__.splitlines()[0]}\n")
                print(getattr(module, "HEADER", HEADER))
                start = time.perf_counter()
                for case in group():
                    rows, headlines = ([case], []) if isinstance(case, str) else case.run()
                    print(*rows, sep="\n", flush=True)
                    summary += headlines
                print(f"\n{group.__name__} ran for {time.perf_counter() - start:.0f} s.")
    print("\n### Summary\n", *summary, sep="\n")


# Dask's workers import this module.
if __name__ == "__main__":
    main()
