"""Matrix completion.

`inputs` turns every form of data into `cells`. The default fit is `variational`, which runs the
`solver` (sweeps in `posterior`, the rank in `components`); the closed form is `spectral`. Both
give an `estimate`, which `results` labels.
"""

from tracereg.completion.model import MatrixCompletion
from tracereg.completion.results import MatrixCompletionResults

__all__ = ["MatrixCompletion", "MatrixCompletionResults"]
