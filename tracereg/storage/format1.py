"""From a tree of format 1 to one of format 2. It uses no class of the package, and is frozen.

Every number is carried over, with two exceptions. Where evidence chose the rank, format 1 held a
threshold that had been placed afterwards, and that becomes NaN. And in trace and multi-task fits it
held the singular values beyond the rank scaled down, and they are scaled back.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Array
from tracereg.storage.codecs import Node, Plain

_ROLES = {
    "endog": "response",
    "condition": "covariates",
    "exog": "covariates",
    "lowrank": "predictors",
    "tasks": "column",
}
_TRANSFORMS = {"center", "scale", "standardize", "poly", "bs", "ns", "cr", "cc"}
_RULES = {
    "auto": "calibrated threshold",
    "bsw": "Bunea-She-Wegkamp",
    "klopp": "Klopp's threshold",
    "giraud": "Giraud's criterion",
    "strs": "self-tuning penalty",
    **{name: name.upper() for name in ("aic", "bic", "gic", "gcv")},
}


def upgrade(old: Node) -> Node:
    if old.kind == "regression_results":
        return _regression(old)
    if old.kind == "completion_results":
        return _completion(old)
    return _multitask(old) if old.kind == "multitask_results" else _trace(old)


def _kept(kind: str, old: Node, names: str, /, **others: Plain) -> Node:
    """A record with these fields as they were, and the others."""
    return Node(kind, **{name: old[name] for name in names.split()}, **others)


def _chosen_by(rank: int | str, has_threshold: bool, by_default: str) -> str:
    if has_threshold:
        return "the given threshold"
    if not isinstance(rank, str):
        return "the user"
    return by_default if rank == "auto" else _RULES[rank]


# The design


def _design(old: Node, rows: pd.Index, columns: pd.Index) -> Node:
    codings = {}
    for role, coding in old["codings"].items():
        if role == "cell":
            codings["row"] = _one_variable(coding, 0)
            codings["column"] = _one_variable(coding, 1)
        else:
            codings[_ROLES.get(role, role)] = _coding(coding)
    unnamed = tuple(_ROLES.get(role, role) for role in old["unnamed"])
    labels = {"row_labels": rows, "column_labels": columns}
    return _kept("design", old, "formula intercept", codings=codings, unnamed=unnamed, **labels)


def _coding(old: Node) -> Node:
    expressions = {text: _expression(x) for text, x in old["expressions"].items()}
    return Node("coding", **(old.fields | {"expressions": expressions}))


def _one_variable(old: Node, position: int) -> Node:
    name = old["variables"][position]
    expressions = {text: x for text, x in old["expressions"].items() if text == name}
    fields = {"variables": [name], "names": pd.Index([name]), "expressions": expressions}
    return _coding(Node("coding", **(old.fields | fields)))


def _plain_coding(kind: str, names: Sequence[Hashable]) -> Node:
    keys = [str(name).strip() for name in names]
    labels = pd.Index(list(names), dtype=object, tupleize_cols=False)
    pieces = [Node("piece", variables=keys)]
    return Node("coding", kind=kind, variables=keys, names=labels, pieces=pieces)


def _expression(old: Node) -> Node:
    """States were in the order in which the calls end, and are now by where they begin."""
    ours = _TRANSFORMS - old["names"].keys()
    calls = [
        node.func
        for node in sorted(ast.walk(ast.parse(old["code"])), key=_end)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ours
    ]
    beginnings = sorted(call.col_offset for call in calls)
    states = {
        beginnings.index(call.col_offset): _state(ast.unparse(call), state)
        for call, state in zip(calls, old["states"], strict=False)
    }
    return Node("expression", **(old.fields | {"states": states}))


def _end(node: ast.AST) -> int:
    return getattr(node, "end_col_offset", 0)


def _state(transform: str, old: dict[str, Plain]) -> dict[str, Plain]:
    if transform == "bs":
        return {"_degree": old["degree"], "_all_knots": np.pad(old["knots"], old["degree"], "edge")}
    return {"_all_knots": old["knots"]} if transform in ("cr", "cc") else old


# Rows


def _slab(old: Plain, rows: Plain = slice(None)) -> Plain:
    """A block of columns without the rows that were dropped."""
    if not isinstance(old, Node):
        return old[rows]
    if old.kind == "selected":
        return _slab(old["block"], old["rows"][rows])
    return _kept("product", old, "contrasts", factors=tuple(x[rows] for x in old["factors"]))


def _columns(*blocks: Plain, length: int) -> Node:
    return Node("columns", blocks=blocks, length=length)


def _block(intercept: bool, shape: tuple[int, int], response: Array, **fields: Plain) -> Node:
    """Of a single response."""
    none = _columns(length=len(response))
    empty = {"covariates": none, "predictors": none}
    values = _columns(response[:, None], length=len(response))
    return Node("block", intercept=intercept, shape=shape, response=values, **(empty | fields))


def _codes(labels: pd.Series) -> Plain:
    try:
        return pd.factorize(labels, sort=True)[0]
    except TypeError:
        return pd.factorize(labels)[0]


# Regression


def _regression(old: Node) -> Node:
    fit = old["fit"]
    options = fit["options"]
    sizes = fit["sizes"]
    choice = fit["choice"]
    goodness = fit["goodness"]
    fitted = fit["coefficients"]
    covariance = fit["covariance"]
    z = fitted["layout"]["conditions"]
    codings = old["design"]["codings"]
    design = _design(old["design"], codings["predictors"]["names"], codings["response"]["names"])

    covariate_weights, weights = np.split(fitted["score_weights"], [z])
    slopes = fitted["on_conditions"] + covariate_weights @ fitted["loadings"].T
    at_centre = fitted["centre"] @ fitted["score_weights"] @ fitted["loadings"].T
    intercept = fitted["response_mean"] - at_centre - fitted["centre"][:z] @ fitted["on_conditions"]
    shares_collinear = fit["ridge"] or sizes["is_wide"]
    collinear = fit["aliased"][fit["aliased"] < z] if shares_collinear else fit["aliased"]
    if fit["folds"] and isinstance(options["rank"], str) and options["threshold"] is None:
        rule = "CV, 1-SE rule" if options["one_se"] else "cross-validation"
        chosen_by = f"{fit['folds']}-fold {rule}"
    else:
        chosen_by = _chosen_by(options["rank"], options["threshold"] is not None, _RULES["auto"])
    rsquared = np.r_[0, np.cumsum(goodness["added"])]
    robust_variances, clusters = old["robust"] or (None, 0)

    detail = Node(
        "regression",
        centre=fitted["centre"],
        level=fitted["response_mean"],
        covariate_weights=covariate_weights,
        span=sizes["k"],
        responses=sizes["q"],
        penalties=fit["ridge"] / fit["relevance"],
        shares=_kept(
            "shares",
            goodness,
            "by_response of_responses of_predictors deviations",
            by_covariates=goodness["conditioned"],
        ),
        covariance=covariance and _covariance(covariance),
        projection=fit["projection"] and _projection(fit["projection"]),
        robust_variances=robust_variances,
        clusters=clusters,
        **_kept("", sizes, "unpenalised holes noise_df").fields,
        **_kept("", fit, "ridge shrinkage folds").fields,
    )
    estimate = Node(
        "estimate",
        matrix=Node("factors", left=weights, right=fitted["loadings"]),
        coefficients=Node(
            "coefficients", values=np.vstack([intercept, slopes])[not design["intercept"] :]
        ),
        aliased=dict.fromkeys([*collinear.tolist(), *fit["constant"].tolist()], ()),
        selection=_kept(
            "selection",
            choice,
            "rank threshold",
            chosen_by=chosen_by,
            singular_values=fit["values"],
            noise_level=goodness["noise_level"],
            figures=choice["evidence"] | {"rsquared": rsquared},
        ),
        noise=Node(
            "noise",
            sigma=goodness["sigma"],
            df_resid=sizes["df"],
            by_column=covariance and covariance["noise"][0],
        ),
        status=Node(
            "status",
            nobs=sizes["rows"],
            dropped=sizes["dropped"],
            rsquared=float(rsquared[choice["rank"]]),
            log_likelihood=goodness["log_likelihood"],
        ),
        detail=detail,
    )
    return Node(
        "results",
        model="regression",
        design=design,
        options=Node("options", **options.fields),
        estimate=estimate,
        rows=old["training"] and _regression_rows(old["training"], design),
    )


def _covariance(old: Node) -> Node:
    return Node("covariance", **(old.fields | {"basis": Node("basis", **old["basis"].fields)}))


def _projection(old: Node) -> Node:
    layout = old["layout"]
    layout = _kept("layout", layout, "intercept predictors", covariates=layout["conditions"])
    return Node("projection", **(old.fields | {"layout": layout}))


def _regression_rows(training: Node, design: Node) -> Node:
    old = training["rows"]
    parts = old["parts"]
    index = old["index"] if old["kept"] is None else old["index"][old["kept"]]

    def blocks(role: str) -> list[Plain]:
        return [_slab(block) for block in parts[role]["blocks"]] if role in parts else []

    def sums(role: str) -> Array | None:
        return np.hstack(blocks(role)).sum(axis=1, dtype=float) if role in parts else None

    observed = np.hstack([~np.isnan(block) for block in blocks("response")])
    block = Node(
        "block",
        intercept=design["intercept"],
        shape=(len(design["row_labels"]), len(design["column_labels"])),
        response=_columns(*blocks("response"), length=len(index)),
        covariates=_columns(*blocks("condition"), length=len(index)),
        predictors=_columns(*blocks("predictors"), length=len(index)),
        offset=sums("offset"),
        weights=sums("weights"),
        cell_weights=None if observed.all() else observed.astype(float),
        splits=tuple(Node("split", train=a, test=b) for a, b in training["splits"] or ()),
        **{name: _codes(parts[name]) for name in ("clusters", "fold_groups") if name in parts},
    )
    given = len(old["index"])
    return _kept(
        "rows", old, "kept", block=block, index=index, given=given, dropped=given - len(index)
    )


# Completion


def _completion(old: Node) -> Node:
    labels = old["labels"]
    options = old["options"]
    fit = old["fit"]
    goodness = old["goodness"]
    table = fit["estimate"]
    rows, columns = (Node("side", **table[side].fields) for side in ("rows", "columns"))
    is_spectral = options["method"] == "spectral"
    has_intercept = options["effects_name"] != "none"
    design = _table_design(old["design"], labels, has_intercept)

    covariates = table["coefficients"]
    kept = np.eye(len(labels["terms"]))[:, covariates["kept"]]
    to_all = np.vstack([-covariates["centre"], kept]) if has_intercept else kept
    values = to_all @ covariates["values"]
    cov = to_all @ covariates["cov"] @ to_all.T
    if has_intercept:
        levels = table["centre"] + table["scale"] * (columns["mean"] @ rows["mean"][-1])
        values[0] += levels[columns["block"] >= 0].mean()
        cov[0, 0] += goodness["level_variance"]

    rank = rows["mean"].shape[1] - 2
    count = len(fit["singular_values"]) + 1
    threshold = fit["threshold"] if is_spectral else np.nan
    evidence = np.full(count, np.nan)
    evidence[1 : rank + 1] = fit["log_evidence"]
    by_default = "the noise level" if is_spectral else "evidence"
    bounds = np.outer(options["bounds"], np.ones(len(table["scale"])))
    estimate = Node(
        "estimate",
        matrix=Node(
            "factors",
            left=(rows["mean"][:-1] - rows["mean"][-1])[:, 2:],
            right=(table["scale"][:, None] * columns["mean"])[:-1, 2:],
        ),
        coefficients=Node("coefficients", values=values[:, None], cov=None if is_spectral else cov),
        aliased=dict.fromkeys(np.flatnonzero(~kept.any(axis=1)).tolist(), ()),
        selection=_kept(
            "selection",
            fit,
            "singular_values noise_level",
            rank=rank,
            chosen_by=_chosen_by(options["rank"], options["threshold"] is not None, by_default),
            threshold=threshold,
            figures={"threshold": np.full(count, threshold), "log_evidence": evidence},
        ),
        noise=_kept(
            "noise", goodness, "sigma df_resid", by_column=table["noise"] * table["scale"] ** 2
        ),
        status=_kept(
            "status",
            goodness,
            "nobs dropped rsquared",
            converged=fit["converged"],
            iterations=fit["sweeps"],
            capped=fit["capped"],
        ),
        detail=_kept(
            "table",
            goodness,
            "row_counts column_counts distinct rsquared_within",
            rows=rows,
            columns=columns,
            centre=table["centre"],
            scale=table["scale"],
            covariate_centre=kept @ covariates["centre"],
        ),
        limits=Node("limits", low=bounds[0], high=bounds[1]),
    )
    return Node(
        "results",
        model="completion",
        design=design,
        options=_kept(
            "options",
            options,
            "method rank threshold maxiter tol",
            bounds=bounds,
            effects=options["effects_name"],
            row_cov=options["row_probabilities"],
            column_cov=options["column_probabilities"],
        ),
        estimate=estimate,
        rows=old["training"] and _cells(old["training"], design),
    )


def _axis_names(labels: Node) -> list[Hashable]:
    row = labels["rows"].name
    column = labels["columns"].name
    return ["row" if row is None else row, "column" if column is None else column]


def _table_design(old: Node | None, labels: Node, intercept: bool) -> Node:
    """A wide table had no design."""
    if old is not None:
        design = _design(old, labels["rows"], labels["columns"])
        return Node("design", **(design.fields | {"intercept": intercept}))
    row, column = _axis_names(labels)
    codings = {
        "response": _plain_coding("numbers", ["value"]),
        "covariates": _plain_coding("numbers", labels["terms"].tolist()),
        "row": _plain_coding("labels", [row]),
        "column": _plain_coding("labels", [column]),
    }
    axes = {"row_labels": labels["rows"], "column_labels": labels["columns"]}
    return Node("design", formula=None, intercept=intercept, codings=codings, **axes)


def _cells(old: Node, design: Node) -> Node:
    """The cells were sorted, and go back to the order of long data."""
    cells = old["cells"]
    grid = cells["grid"]
    labels = old["labels"]
    index = old["index"]
    order = slice(None) if index is None or old["order"] is None else np.argsort(old["order"])
    if index is None:
        row_codes, rows = labels["rows"].to_flat_index().factorize()
        column_codes, columns = labels["columns"].to_flat_index().factorize()
        codes = [row_codes[grid["row"]], column_codes[grid["column"]]]
        index = pd.MultiIndex(
            [rows, columns], codes, names=_axis_names(labels), verify_integrity=False
        )
    has_offset = "offset" in design["codings"]
    block = _block(
        design["intercept"],
        grid["shape"],
        old["response"][order],
        covariates=_columns(cells["exog"][order], length=len(index)),
        row=grid["row"][order],
        column=grid["column"][order],
        offset=(old["response"] - cells["value"])[order] if has_offset else None,
        weights=None if (cells["weight"] == 1).all() else cells["weight"][order],
    )
    holes = old["holes"]
    unobserved = holes and _block(
        design["intercept"],
        grid["shape"],
        np.full(len(holes["row"]), np.nan),
        covariates=_columns(holes["exog"], length=len(holes["row"])),
        row=holes["row"],
        column=holes["column"],
        offset=holes["offset"] if has_offset else None,
    )
    return Node(
        "rows",
        block=block,
        index=index,
        given=len(index),
        dropped=old["dropped"],
        row_labels=labels["rows"],
        column_labels=labels["columns"],
        unobserved=unobserved,
    )


# Trace and multi-task regression


def _trace(old: Node) -> Node:
    entries = old["coefficients"]
    is_diagonal = old.kind == "diagonal_results"
    if is_diagonal:
        chosen = np.flatnonzero(entries)
        selector = np.equal.outer(np.arange(len(entries)), chosen).astype(float)
        matrix = Node("factors", left=selector * entries[chosen], right=selector)
    elif len(entries) < entries.shape[1]:
        matrix = Node("factors", left=np.eye(len(entries)), right=entries.T)
    else:
        matrix = Node("factors", left=entries, right=np.eye(entries.shape[1]))
    share = old["outcome"]["cut"]["ridge_share"]
    design = _design(old["design"], old["labels"][0], old["labels"][-1])
    by_default = (
        "the best subset" if is_diagonal else "pruning the average" if share else "evidence"
    )
    detail = Node("trace", is_diagonal=is_diagonal, ridge_share=share)
    return _one_response(old, "trace", design, matrix, detail, by_default)


def _multitask(old: Node) -> Node:
    slopes = old["coefficients"][:, 1:]
    names = old["design"]["codings"]["lowrank"]["names"]
    # The centre was that of the predictors alone, which is to say 0 for the covariates.
    centre = np.r_[old["levels"]["centre"], np.zeros(len(old["outcome"]["names"]))]
    detail = Node(
        "tasks",
        intercepts=old["coefficients"][:, 0],
        counts=old["counts"],
        population=Node("population", **old["population"].fields),
        levels=_kept("levels", old["levels"], "mean variance", centre=centre),
    )
    matrix = Node("factors", left=np.eye(len(names)), right=slopes)
    design = _design(old["design"], names, old["tasks"])
    results = _one_response(old, "multitask", design, matrix, detail, "evidence")
    is_aliased = names.isin(old["outcome"]["aliased"]) & ~slopes.any(axis=0)
    first = len(old["outcome"]["names"])
    results["estimate"]["aliased"].update(
        dict.fromkeys((first + np.flatnonzero(is_aliased)).tolist(), ())
    )
    return results


def _one_response(
    old: Node, model: str, design: Node, matrix: Node, detail: Node, by_default: str
) -> Node:
    outcome = old["outcome"]
    cut = outcome["cut"]
    ordinary = outcome["ordinary"]
    is_spectral = outcome["method"] == "spectral"
    asked = {"fixed": cut["rank"], "threshold": "auto"}.get(outcome["rule"], outcome["rule"])
    values = cut["singular_values"].copy()
    beyond = values[cut["rank"] :]
    if not is_spectral and beyond.any():
        beyond *= cut["noise_level"] / beyond.max()
    figures = {name: np.full(len(values) + 1, np.nan) for name in ("rss", "criterion")}
    for name, column in figures.items():
        column[cut["candidates"]["ranks"]] = cut["candidates"][name]
    has_intercept = model == "trace" and design["intercept"]
    is_aliased = outcome["names"].isin(outcome["aliased"]) & (ordinary["cov"].diagonal() == 0)
    estimate = Node(
        "estimate",
        matrix=matrix,
        coefficients=Node("coefficients", values=ordinary["params"][:, None], cov=ordinary["cov"]),
        aliased=dict.fromkeys(np.flatnonzero(is_aliased[has_intercept:]).tolist(), ()),
        selection=_kept(
            "selection",
            cut,
            "rank noise_level",
            chosen_by=_chosen_by(
                asked,
                outcome["rule"] == "threshold",
                "the noise level" if is_spectral else by_default,
            ),
            threshold=cut["threshold"] if is_spectral else np.nan,
            singular_values=values,
            figures=figures,
        ),
        noise=Node("noise", sigma=float(np.sqrt(ordinary["scale"])), df_resid=ordinary["df_resid"]),
        status=_kept(
            "status",
            outcome,
            "nobs dropped",
            rsquared=1 - outcome["rss"] / outcome["total"] if outcome["total"] else np.nan,
            converged=cut["converged"],
            capped=cut["capped"],
        ),
        detail=detail,
    )
    training = old["training"]
    shape = len(design["row_labels"]), len(design["column_labels"])
    rows = training and Node(
        "rows",
        block=_block(design["intercept"], shape, training["response"]),
        index=training["index"],
        given=outcome["nobs"],
        dropped=outcome["dropped"],
        fitted=training["fitted"][:, None],
    )
    options = Node("options", rank=asked, method=outcome["method"])
    return Node(
        "results", model=model, design=design, options=options, estimate=estimate, rows=rows
    )
