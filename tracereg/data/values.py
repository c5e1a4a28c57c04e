"""What a column holds: numbers, categories, or something that the user must decide about."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Array, Indices

_KINDS = {
    **dict.fromkeys("fiu", "number"),
    **dict.fromkeys("mM", "date"),
    "b": "boolean",
    "c": "complex",
}
_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_DATE_TYPES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}
_LOOKS_NUMERIC = re.compile(
    r"[<>(]?\s*[-+−]?\s*[$€£¥]?\s*[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%$€£)-]?"
)


class _Range(NamedTuple):
    least: float
    most: float


# Of a column's largest value. Fits take fourth powers, which must not overflow or underflow.
MAGNITUDES = _Range(1e-60, 1e60)


def kind_of(column: pd.Series) -> str:
    """One of number, boolean, category, date, complex and text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind in _KINDS:
        return _KINDS[column.dtype.kind]
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in _NUMBER_TYPES:
        return "number"
    return "date" if held in _DATE_TYPES else "boolean" if held == "boolean" else "text"


def tidy(column: pd.Series) -> pd.Series:
    """The column as formulas compute with it: floats that cannot overflow, and trimmed text."""
    kind = kind_of(column)
    if kind == "boolean":
        return column.astype("boolean" if column.hasnans else bool)
    if kind == "number" and not _too_long_for_float(column):
        return pd.Series(as_numbers(column, column.name), column.index, name=column.name)
    return trimmed(column)


def _too_long_for_float(column: pd.Series) -> bool:
    """Long identifiers would merge if they were rounded."""
    if column.dtype.kind == "f" or not column.count():
        return False
    present = column.dropna()
    if max(abs(present.max() / 2**53), abs(present.min() / 2**53)) < 1:
        return False
    return not any(isinstance(value, float) for value in present.iloc[:1])


def trimmed(column: pd.Series) -> pd.Series:
    """Text without padding, and blank text as missing."""
    if kind_of(column) != "text":
        return column
    changes = {x: y for x in column.dropna().unique().tolist() if (y := as_level(x)) != x}
    if not changes:
        return column
    return column.astype(object).map(lambda value: changes.get(value, value), na_action="ignore")


def as_level(value: Hashable) -> Hashable:
    """Text is trimmed, and whole floats are the integers that they were before a NaN joined."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class Factorized:
    """Each row's position in ``levels``, or -1 where it is missing."""

    codes: Indices
    levels: list[Hashable]

    @classmethod
    def of(cls, column: pd.Series) -> Factorized:
        codes, distinct = pd.factorize(column)
        found = cls(codes, list(map(as_level, distinct.tolist())))
        return found.recoded([x for x in dict.fromkeys(found.levels) if x is not None])

    def recoded(self, levels: list[Hashable]) -> Factorized:
        """The same values among other levels; one that is not there becomes missing."""
        if levels == self.levels:
            return self
        position = {level: number for number, level in enumerate(levels)}
        moves = np.array([*(position.get(level, -1) for level in self.levels), -1])
        return Factorized(moves[self.codes], levels)

    def take(self, rows: Indices | None) -> Factorized:
        return self if rows is None else Factorized(self.codes[rows], self.levels)

    def counts(self) -> dict[Hashable, int]:
        """How often each level occurs, for those that do."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:].tolist()
        return {level: count for level, count in zip(self.levels, counts, strict=True) if count}


class Coded(NamedTuple):
    codes: Indices
    labels: pd.Index


def factorize(labels: pd.Series, name: Hashable) -> Coded:
    """Positions among the distinct labels, which are sorted if they can be compared."""
    try:
        codes, distinct = pd.factorize(labels, sort=True)
    except TypeError:
        codes, distinct = pd.factorize(labels)
    return Coded(codes, plain_labels(distinct).rename(name))


def plain_labels(labels: pd.Index) -> pd.Index:
    if isinstance(labels, pd.CategoricalIndex):
        return pd.Index(labels.tolist(), name=labels.name, tupleize_cols=False)
    return labels.to_flat_index()


def as_numbers(column: pd.Series, name: Hashable) -> Array:
    """The column as floats, with booleans as 0 and 1."""
    kind = kind_of(column)
    if kind in ("number", "boolean"):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if not (counts := Factorized.of(column).counts()):
        return np.full(len(column), np.nan)
    reject_unusable(kind, name)
    if kind == "text":
        reject_disguised(counts, name, column, may_be_category=False)
    raise TypeError(
        f"Column {name!r} must be numeric, but it holds {kind} values such as "
        f"{next(iter(counts))!r}. If it is the response of a regression, pass family='binomial' "
        "for two levels, or 'categorical' or 'ordinal' for more. Otherwise leave it out, make it "
        "the index, or recode it as numbers."
    )


def reject_unusable(kind: str, name: Hashable) -> None:
    if kind == "complex":
        raise TypeError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    if kind == "date":
        raise TypeError(
            f"Column {name!r} holds dates or times, which have no unit. Convert it to a number, "
            f"such as days since the start. In a formula, C({name}) has one level per date."
        )


def reject_unordered(column: pd.Series, name: Hashable) -> None:
    """Text would be sorted by the alphabet, which is seldom its order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered:
            return
        column = column.cat.categories.to_series()
    if kind_of(column) == "text" and column.nunique() > 2:
        raise ValueError(
            f"Column {name!r} is to be ordinal, but its levels have no order. Make it an ordered "
            "categorical, as in pd.Categorical(values, ['low', 'mid', 'high'], ordered=True)."
        )


def level_scores(levels: Sequence[Hashable]) -> Array:
    """The levels themselves if they are rising numbers, and otherwise their positions from 0."""
    index = pd.Index(list(levels), tupleize_cols=False)
    are_numbers = index.dtype.kind in "fiu" and index.is_monotonic_increasing
    return index.to_numpy(float) if are_numbers else np.arange(len(levels), dtype=float)


def reject_extreme(values: Array, name: Hashable) -> None:
    largest = np.max(np.abs(values), where=np.isfinite(values), initial=0)
    if largest and not MAGNITUDES.least <= float(largest) <= MAGNITUDES.most:
        raise ValueError(
            f"The largest value of {name!r} is {largest:.0e} in size, and must lie between "
            f"{MAGNITUDES.least:.0e} and {MAGNITUDES.most:.0e}. Change its unit."
        )


def reject_two_spellings(levels: Iterable[Hashable], name: Hashable) -> None:
    """Refuse texts that differ only in case, in the width of characters, or by a final dot."""
    spellings: dict[str, Hashable] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".")
        # Short codes such as Aa and aa often differ on purpose.
        if len(plain) > 2 and spellings.setdefault(plain, level) != level:
            raise ValueError(
                f"Column {name!r} has both {spellings[plain]!r} and {level!r}. Spell them alike. "
                f"If they are different, make the column a category, or write C({name})."
            )


def reject_disguised(
    counts: Mapping[Hashable, int],
    name: Hashable,
    column: pd.Series | None = None,
    may_be_category: bool = True,
) -> None:
    """Refuse text in which most distinct values are numbers."""
    texts = {value: str(value) for value in counts if not isinstance(value, bool)}
    numbers = [value for value, text in texts.items() if _LOOKS_NUMERIC.fullmatch(text)]
    share = sum(counts[value] for value in numbers)
    total = sum(counts.values())
    if 2 * len(numbers) <= len(counts) and 2 * share <= total:
        return
    if column is not None and len(column):
        # The value that made the column text may be in a row that is dropped.
        counts = Factorized.of(column).counts()
    raise ValueError(
        f"Column {name!r} is text, but {_evidence(counts, column)}. "
        "Convert it with pd.to_numeric, or read the file with decimal=, thousands= or na_values="
        + (f"; write C({name}) if it is a category." if may_be_category else ".")
    )


def _evidence(counts: Mapping[Hashable, int], column: pd.Series | None) -> str:
    numeric = {value for value in counts if _LOOKS_NUMERIC.fullmatch(str(value))}
    share = sum(counts[value] for value in numeric)
    total = sum(counts.values())
    amount = f"{share:,} of its {total:,} values are numbers"
    if (odd := next((value for value in counts if not _parses(str(value))), None)) is None:
        return (
            f"all its values are numbers in quotes or with padding, such as {next(iter(counts))!r}"
        )
    found = f"written like {odd!r}" if odd in numeric else f"first other value: {odd!r}"
    rows = [] if column is None else column.index[trimmed(column).isin([odd]).to_numpy()].tolist()
    if rows:
        found += f", row {rows[0]!r}"
    return f"{amount} ({found})"


def _parses(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
