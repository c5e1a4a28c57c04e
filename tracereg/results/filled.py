"""From a filled table of numbers to the user's columns, with levels where those have them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tracereg.core.estimate import Estimate
from tracereg.data.rows import MemoryRows
from tracereg.estimates.categories import Category
from tracereg.estimates.table import TableDetail
from tracereg.formula.design import Design
from tracereg.linalg.arrays import Array, Indices
from tracereg.results.families import levels_of
from tracereg.solvers.cells import filling
from tracereg.solvers.dependence.draws import are_many
from tracereg.solvers.dependence.layout import MOST_ENTRIES
from tracereg.solvers.dependence.levels import Link, chained

# A draw is ranked among those that were asked for, and this many more.
SPARE_DRAWS = 10


@dataclass(frozen=True, eq=False)
class Filled:
    """``means`` is the coded table of these ``rows`` with the ``estimate``'s means in its holes.

    New rows are filled one by one, and so are not ``together``.
    """

    design: Design
    estimate: Estimate[TableDetail]
    rows: MemoryRows
    means: Array
    together: bool

    @cached_property
    def given(self) -> Array:
        """The user's columns, with positions for levels and NaN in the holes."""
        if self.rows.values is None:
            return filling.observed_table(self.rows.block)
        return self.rows.values

    @property
    def columns(self) -> pd.Index:
        mixture = self.design.mixture
        return self.rows.labels("column") if mixture is None else mixture.columns

    @cached_property
    def _starts(self) -> Indices:
        mixture = self.design.mixture
        return np.arange(len(self.columns)) if mixture is None else mixture.starts

    @cached_property
    def _categories(self) -> dict[int, Category]:
        """The coded ones, under the user's positions."""
        categories = self.estimate.detail.categories
        positions = np.searchsorted(self._starts, [category.start for category in categories])
        return dict(zip(positions.tolist(), categories, strict=True))

    def _holes(self, position: int) -> Indices:
        return np.flatnonzero(np.isnan(self.given[:, position]))

    def _family_of(self, position: int) -> str:
        family = self.estimate.family
        return "gaussian" if family is None else family.distribution.names[self._starts[position]]

    def _own_levels(self, position: int) -> list[Hashable] | None:
        """Those that the user gave as anything but plain numbers."""
        mixture = self.design.mixture
        if mixture is not None:
            return mixture.levelled[position].levels if position in mixture.levelled else None
        return levels_of(self.design["response"], 0) if self.design["response"].levels else None

    def _scores(self, position: int) -> Array:
        """The values that stand for a column's levels."""
        if position in self._categories:
            return np.arange(len(self._categories[position].counts), dtype=float)
        if self._family_of(position) == "binomial":
            return np.array([0.0, 1.0])
        assert self.estimate.family is not None
        scores = self.estimate.family.distribution.scores[self._starts[position]]
        return scores[~np.isnan(scores)]

    def _chances(self, position: int, rows: Indices) -> Array:
        """Of a column's levels, in rows where it has holes."""
        if position in self._categories:
            category = self._categories[position]
            levels = np.nan_to_num(self.given[:, position], nan=-1).astype(np.intp)
            codes = np.append(category.codes, -1)[levels] if self.together and len(rows) else None
            return category.probabilities(self.means, rows, codes)
        if self._family_of(position) == "binomial":
            successes = self.means[rows, self._starts[position]]
            return np.column_stack([1 - successes, successes])
        assert self.estimate.family is not None
        cells = filling.holes_in_column(
            self.rows.block, self.rows.unobserved, rows, self._starts[position]
        )
        eta = self.estimate.predict(cells)
        chances = self.estimate.family.distribution.probabilities(
            cells, eta, self.estimate.averaged_over(cells)
        )
        return chances[:, 0, : len(self._scores(position))]

    def probabilities(self, position: int) -> pd.DataFrame:
        has_levels = self._family_of(position) in ("binomial", "ordinal")
        if not (has_levels or position in self._categories):
            raise ValueError(
                f"Column {self.columns[position]!r} holds numbers, so it has no levels. Ask "
                "get_prediction() for its intervals, or fit it with family='ordinal'."
            )
        given = self.given[:, position]
        scores = self._scores(position)
        # A cell that was observed more than once has a mean between two levels.
        chances = np.column_stack([np.interp(given, scores, unit) for unit in np.eye(len(scores))])
        holes = self._holes(position)
        chances[holes] = self._chances(position, holes)
        levels = self._own_levels(position) or pd.to_numeric(scores, downcast="integer")
        columns = pd.Index(levels, tupleize_cols=False, name=self.columns[position])
        return pd.DataFrame(chances, self.rows.labels("row"), columns)

    def completed(self) -> pd.DataFrame:
        """A hole of a column with levels gets the likeliest."""
        values = self._in_users_columns(self.means)
        if self.estimate.family is None and not self._categories:
            return self._labelled(values)
        for position in range(values.shape[1]):
            if self._own_levels(position) or self._family_of(position) == "ordinal":
                holes = self._holes(position)
                chances = self._chances(position, holes)
                likeliest = self._scores(position)[np.argmax(chances, axis=1)]
                values[holes, position] = np.where(np.isnan(chances[:, 0]), np.nan, likeliest)
        return self._labelled(values)

    def imputed(
        self, draws: Iterator[Array], m: int, order: Indices | None, rng: np.random.Generator
    ) -> list[pd.DataFrame]:
        """``draws`` are coded tables, in which a category's numbers are not those of any level.

        Their ranks among other draws of the same cell are uniform, and pick levels by the cell's
        probabilities. A level is then as frequent as it should be, and goes with its row's draws.
        In a long table that is the start of chained draws. ``order`` is that of serial rows.
        """
        tables = [next(draws) for _ in range(m)]
        values = [self._in_users_columns(table) for table in tables]
        is_long = self.means.shape[1] <= MOST_ENTRIES and are_many(*self.means.shape)
        is_chained = self.together and is_long
        if self._categories:
            # A start needs only enough draws to rank it among.
            spare = max(SPARE_DRAWS - m, 0) if is_chained else SPARE_DRAWS
            tables += [next(draws) for _ in range(spare)]
        for position, category in self._categories.items():
            holes = self._holes(position)
            drawn = np.array([table[holes, category.columns] for table in tables])
            ranks = np.lexsort([rng.random(drawn.shape), drawn], axis=0).argsort(axis=0)
            uniforms = (ranks + rng.random(drawn.shape)) / len(drawn)
            chances = self._chances(position, holes)
            for table, own in zip(values, uniforms, strict=False):
                table[holes, position] = category.drawn(chances, own, rng)
        if is_chained:
            self._chain(tables[:m], values, order, rng)
        return list(map(self._labelled, values))

    def _chain(
        self,
        tables: list[Array],
        values: list[Array],
        order: Indices | None,
        rng: np.random.Generator,
    ) -> None:
        """Draws the levels in ``values`` anew. ``tables`` are the same draws, coded."""
        categories = {
            position: category
            for position, category in self._categories.items()
            if len(category.shares) > 1 and len(self._holes(position))
        }
        if not categories:
            return
        observed = filling.observed_table(self.rows.block)
        links = {position: Link.of(x, observed) for position, x in categories.items()}
        for table, own in zip(tables, values, strict=True):
            for position, category in categories.items():
                codes = category.codes[own[:, position].astype(np.intp)]
                table[:, category.columns] = category.numbers[codes]
            drawn = chained(np.nan_to_num(table), list(links.values()), order, rng)
            for (position, link), codes in zip(links.items(), drawn, strict=True):
                own[link.holes, position] = link.category.levels_for(codes, rng)

    def _in_users_columns(self, coded: Array) -> Array:
        if self.design.mixture is None:
            return coded
        return np.where(np.isnan(self.given), coded[:, self._starts], self.given)

    def _labelled(self, values: Array) -> pd.DataFrame:
        index = self.rows.labels("row")
        if self.design.mixture is not None:
            return self.design.mixture.decoded(values, index)
        levels = self._own_levels(0)
        if levels is None:
            return pd.DataFrame(values, index, self.columns, copy=False)
        scores = self._scores(0)
        nearest = np.searchsorted((scores[1:] + scores[:-1]) / 2, values)
        named = np.where(np.isnan(values), np.nan, np.array(levels, dtype=object)[nearest])
        return pd.DataFrame(named, index, self.columns).infer_objects()
