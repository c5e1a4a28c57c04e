"""Progress bars for long computations."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

QUIET_SECONDS = 2.0


def track(
    steps: Iterable[T], label: str, show: bool = True, total: int | None = None
) -> Iterator[T]:
    """Yield the steps, with a bar in terminals and notebooks once they have taken two seconds."""
    notebook = "ipykernel" in sys.modules
    if not show or not (notebook or (sys.stderr and sys.stderr.isatty())):
        yield from steps
        return
    # The text bar needs no widgets, so it also works in a bare notebook.
    from tqdm import tqdm

    yield from tqdm(steps, desc=label, total=total, delay=QUIET_SECONDS, leave=False)
