"""Format 2: every record that a file may hold, with its fields.

The names here are the format; the classes may move and be renamed. A field that a file lacks takes
its default, so that a new one, such as a family or a further model of the noise, needs only a
default that means what was meant before. Any other change needs a new `FORMAT_VERSION`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from tracereg.core.estimate import (
    ByCell,
    Coefficients,
    D,
    Estimate,
    Factors,
    FamilyFit,
    Limits,
    Noise,
    OutOfRange,
    Selection,
    Status,
    VarianceFunction,
)
from tracereg.core.families.distribution import Distribution
from tracereg.core.geometry import Geometry
from tracereg.core.options import Options
from tracereg.core.rows import Block, Split
from tracereg.data.rows import MemoryRows
from tracereg.data.time import Lag
from tracereg.estimates.categories import Category
from tracereg.estimates.glm import Coordinates, Posterior
from tracereg.estimates.least_squares import Basis, Covariance, Doubt
from tracereg.estimates.regression import RegressionDetail, Shares
from tracereg.estimates.table import Dependence, RowModel, Side, TableDetail, Treatment
from tracereg.estimates.tasks import Levels, Population, TaskCovariance, TaskDetail
from tracereg.estimates.trace import MatrixCovariance, TraceDetail
from tracereg.formula.coding import Coding, Piece
from tracereg.formula.design import Design
from tracereg.formula.expression import Expression
from tracereg.formula.mixed import Levelled, Mixture
from tracereg.formula.namespace import Reference
from tracereg.linalg.columns import Columns, Product
from tracereg.linalg.projection import Layout, Projection, RowProducts
from tracereg.storage.codecs import Node, Plain


@dataclass(frozen=True)
class Saved(Generic[D]):
    """The root of a file."""

    model: str
    design: Design
    options: Options
    estimate: Estimate[D]
    rows: MemoryRows | None


class Record(NamedTuple):
    cls: Callable[..., object]
    fields: str


SCHEMA = {
    "results": Record(Saved, "model design options estimate rows"),
    "options": Record(
        Options,
        "rank threshold sigma method shrink maxiter tol mu row_cov column_cov scaling ridge folds "
        "one_se seed cov_type learned serial filters_estimate run_length inflation robust "
        "family needs_evidence terms effects bounds ordered correlated row_order column_order",
    ),
    # The design. A reference's path, and an expression's code and states, are run at prediction.
    "design": Record(
        Design,
        "formula intercept codings unnamed row_labels column_labels lags per_trial mixture "
        "geometry",
    ),
    "geometry": Record(Geometry, "name residual_name masses metric shift chance"),
    "mixture": Record(Mixture, "columns dtypes levelled"),
    "levelled": Record(Levelled, "levels category is_coded"),
    "category": Record(Category, "start is_ordered counts codes calibration with_votes"),
    "lag": Record(Lag, "column steps by"),
    "coding": Record(
        Coding, "kind variables names pieces expressions optional levels terms widths"
    ),
    "piece": Record(Piece, "variables contrasts"),
    "expression": Record(Expression, "text code columns names states rowwise block"),
    "reference": Record(Reference, "name path"),
    # The estimate.
    "estimate": Record(
        Estimate, "matrix coefficients aliased selection noise status detail limits family"
    ),
    "factors": Record(Factors, "left right"),
    "coefficients": Record(Coefficients, "values cov df"),
    "limits": Record(Limits, "low high"),
    "by_cell": Record(ByCell, "keys values"),
    "selection": Record(Selection, "rank chosen_by threshold singular_values noise_level figures"),
    "noise": Record(Noise, "sigma df_resid by_column by_row by_cell by_design"),
    "variance_function": Record(VarianceFunction, "columns knots signs weights constant"),
    "status": Record(
        Status,
        "nobs rsquared dropped log_likelihood converged iterations capped set_aside unbounded "
        "out_of_range",
    ),
    "out_of_range": Record(OutOfRange, "kind share"),
    "family_fit": Record(FamilyFit, "distribution deviances null_deviances pearson averages"),
    "distribution": Record(
        Distribution,
        "names dispersions is_given scores cuts centres units records has_trials unit_weight",
    ),
    # The training rows, unless they were removed.
    "rows": Record(
        MemoryRows,
        "block index given kept dropped row_labels column_labels unobserved treated fitted values",
    ),
    "block": Record(
        Block,
        "intercept shape response covariates predictors row column offset weights cell_weights "
        "clusters fold_groups splits times series",
    ),
    "columns": Record(Columns, "blocks length"),
    "product": Record(Product, "factors contrasts"),
    "split": Record(Split, "train test"),
    # The detail of a regression.
    "regression": Record(
        RegressionDetail,
        "centre level covariate_weights span responses unpenalised holes noise_df ridge "
        "penalties shrinkage folds shares covariance projection robust_variances clusters "
        "spans_constant overall_pvalue unfiltered posterior is_wide selected inclusion",
    ),
    "shares": Record(Shares, "by_covariates by_response of_responses of_predictors deviations"),
    "covariance": Record(
        Covariance, "basis weights loadings noise full response_mean doubt shift row_covariance"
    ),
    "posterior": Record(Posterior, "coordinates links covariances df used_df"),
    "coordinates": Record(Coordinates, "intercept centre transform"),
    "doubt": Record(Doubt, "share direction"),
    "basis": Record(Basis, "unit centre kept triangle scores"),
    "projection": Record(
        Projection,
        "layout count weight log_weight mean norms kept design response residual residual_norms "
        "by_cluster row_covariance constant",
    ),
    "layout": Record(Layout, "intercept covariates predictors"),
    "row_products": Record(RowProducts, "plain standardized"),
    # Of a completed table. A side's covariances are lower triangles, row by row.
    "table": Record(
        TableDetail,
        "rows columns centre scale covariate_centre row_counts column_counts distinct "
        "rsquared_within dependence treatment categories",
    ),
    "dependence": Record(Dependence, "rows_ordered columns_ordered kind means variances row_model"),
    "treatment": Record(Treatment, "effect cells units left_out"),
    "row_model": Record(RowModel, "columns mean precision"),
    "side": Record(Side, "mean cov block blank"),
    # Of a trace regression.
    "trace": Record(
        TraceDetail, "is_diagonal ridge_share covariance covariate_root on_covariates reveals_rows"
    ),
    "matrix_covariance": Record(MatrixCovariance, "directions weights diagonal factors root"),
    # Of a multi-task regression.
    "tasks": Record(
        TaskDetail, "intercepts counts population levels covariance has_average_slopes effects_root"
    ),
    "population": Record(Population, "mean root"),
    "levels": Record(Levels, "centre mean variance mean_variance"),
    "task_covariance": Record(
        TaskCovariance, "root gains score_covs pivots pivot_variances remainder"
    ),
}
_KINDS = {record.cls: kind for kind, record in SCHEMA.items()}


def as_node(value: object) -> Node | None:
    kind = _KINDS.get(type(value))
    if kind is None:
        return None
    if isinstance(value, Columns):
        value = value.compact()  # A view of some rows would bring the dropped ones with it.
    return Node(kind, **{name: getattr(value, name) for name in SCHEMA[kind].fields.split()})


def construct(tree: Plain) -> Plain:
    """Each `Node` as an object of its class."""
    if isinstance(tree, Node):
        return SCHEMA[tree.kind].cls(**{x: construct(y) for x, y in tree.fields.items()})
    if isinstance(tree, list | tuple):
        return type(tree)(map(construct, tree))
    if isinstance(tree, dict):
        return {key: construct(value) for key, value in tree.items()}
    return tree
