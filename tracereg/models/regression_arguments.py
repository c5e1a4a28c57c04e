"""The checks of the arguments that only the regression's ``fit`` takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from tracereg.arguments import check_choice, check_integer, check_nonnegative, refuse
from tracereg.core.families.distribution import Distribution
from tracereg.core.options import Options
from tracereg.data.rows import LabelledRows
from tracereg.data.types import UserData
from tracereg.inference.sandwich import COV_TYPES
from tracereg.models.families import with_family
from tracereg.solvers.noise.autoregression import BOUND
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.projection.rules import RULES
from tracereg.solvers.projection.scaling import SCALINGS


class NoiseArguments(NamedTuple):
    request: Request
    clusters: UserData


def noise_arguments(
    *,
    scaling: str | None,
    serial: bool | float | str,
    cov_type: str,
    cov_kwds: Mapping[str, UserData],
    groups: UserData,
    cv: UserData,
) -> NoiseArguments:
    """``groups`` are clusters, unless they are for a splitter or another cov_type is named."""
    check_choice("scaling", scaling, ("auto", *SCALINGS))
    check_choice("cov_type", cov_type, ("auto", *COV_TYPES))
    allowed = {"auto": {"groups"}, "cluster": {"groups"}, "runs": {"length"}}.get(cov_type, set())
    if not allowed.issuperset(cov_kwds):
        raise ValueError(
            "cov_kwds takes only 'groups', for cov_type='cluster', or 'length', for "
            f"cov_type='runs'; found {[*cov_kwds]}."
        )
    are_clusters = cov_type == "cluster" or (cov_type == "auto" and not _is_splitter(cv))
    clusters = cov_kwds.get("groups", groups if are_clusters else None)
    if cov_type == "cluster" and clusters is None:
        raise ValueError("cov_type='cluster' needs groups=, a column name or an array.")
    request = Request(
        scaling=scaling,
        cov_type=cov_type if clusters is None else "cluster",
        serial=checked_serial(serial),
        run_length=check_integer("length", cov_kwds["length"], 1) if "length" in cov_kwds else 0,
    )
    return NoiseArguments(request, clusters)


def checked_serial(serial: object) -> bool | float | Literal["auto"]:
    if serial is None or isinstance(serial, bool | np.bool_):
        return bool(serial)
    if isinstance(serial, Real) and abs(float(serial)) <= BOUND:
        return float(serial)
    if isinstance(serial, str) and serial == "auto":
        return "auto"
    raise ValueError(
        f"serial must be 'auto', True, False or a correlation from -{BOUND} to {BOUND}, "
        f"not {serial!r}."
    )


def checked_ridge(ridge: float | str | None) -> float | str | None:
    if isinstance(ridge, str):
        check_choice("ridge, if not a number,", ridge, ["auto"])
        return ridge
    return None if ridge is None else check_nonnegative("ridge", ridge)


def reject_conflicts(options: Options, request: Request) -> None:
    rule = RULES.get(str(options.rank))
    if options.threshold is not None and options.ridge == "auto":
        raise ValueError("threshold= sets the rank, so it does not go with ridge='auto'.")
    if options.ridge and rule and options.rank != "auto":
        raise ValueError(
            f"rank={options.rank!r} is a rule for least squares. With ridge=, pass an integer, or "
            "leave the rank to cross-validation."
        )
    if options.sigma is None:
        return
    if request.asks_for_scaling:
        raise ValueError("sigma= is one noise level for all responses, so it takes no scaling=.")
    if options.cross_validates or (rule and not rule.takes_sigma):
        raise ValueError("sigma= has no effect on this way of choosing the rank. Leave it out.")


def reject_unused(one_se: bool, groups: UserData, clusters: UserData, cov_type: str) -> None:
    """For a fit that does not cross-validate."""
    if one_se:
        raise ValueError("one_se= has no effect without rank='cv' or ridge='auto'.")
    if groups is not None and clusters is None and cov_type != "auto":
        raise ValueError(f"groups= has no effect with cov_type={cov_type!r}. Leave one out.")


def for_family(
    options: Options, request: Request, family: Distribution, is_tuned: bool, method: str
) -> Options:
    """``is_tuned`` says that an argument of cross-validation was given."""
    gaussian_only = {
        f"rank={options.rank!r}": isinstance(options.rank, str) and options.rank != "auto",
        "cv= or one_se=": is_tuned,
        "scaling=": request.asks_for_scaling,
        "A number for serial=": request.asks_for_serial and request.serial is not True,
        "serial=True with sparse=True or another cov_type": request.serial is True
        and (options.terms is not None or request.cov_type not in ("auto", "runs")),
        "cov_type='runs' with sparse=True": request.cov_type == "runs"
        and options.terms is not None,
    }
    refuse(
        gaussian_only,
        "is for family='gaussian'. Leave it out: the default tests the rank, groups= allows for "
        "dependent rows, and cross_validate() gives held-out errors.",
    )
    shrinks = options.ridge != 0
    cov_type = request.cov_type
    if cov_type == "auto" and not shrinks:
        cov_type = "nonrobust"
    elif cov_type == "auto" and family.unit_weight != 1:
        # They may be sampling weights, which say nothing about the variance.
        cov_type = "HC2"
    method = "reweighted" if method == "auto" else method
    return with_family(replace(options, method=method, shrink=shrinks, cov_type=cov_type), family)


def _is_splitter(cv: UserData) -> bool:
    is_listed = isinstance(cv, list) and all(isinstance(pair, tuple | list) for pair in cv)
    return is_listed or isinstance(cv, Iterator) or hasattr(cv, "get_n_splits")


def names_the_folds(cv: UserData) -> bool:
    """Whether ``cv`` is anything but their number."""
    return _is_splitter(cv) or isinstance(cv, str) or np.ndim(cv) > 0


def with_folds(
    rows: LabelledRows, cv: UserData, groups: UserData, clusters: UserData
) -> LabelledRows:
    if _is_splitter(cv):
        rows = rows if groups is None else rows.with_groups("fold_groups", groups)
        return rows.in_memory("A cv splitter").with_splits(cv)
    if names_the_folds(cv):
        if groups is not None:
            raise ValueError("cv= already gives the groups, so leave out groups=.")
        groups = cv
    groups = clusters if groups is None else groups
    return rows if groups is None else rows.with_groups("fold_groups", groups)
