"""Small real data sets for examples. ``data/NOTICE.md`` has their credits and terms."""

from importlib.resources import files

import pandas as pd

__all__ = ["elnino", "grunfeld", "meats", "statecrime"]


def _read(name: str, index: str | None = None) -> pd.DataFrame:
    with (files(__name__) / "data" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, index_col=index)


def meats() -> pd.DataFrame:
    """Near-infrared spectra of 215 meat samples, with their water, fat and protein in percent.

    ``x_001`` to ``x_100`` are absorbances from 850 to 1050 nm, recorded on a Tecator Infratec Food
    and Feed Analyzer. Publications must name the instrument and the company.

    Examples
    --------
    >>> meats().shape
    (215, 103)
    """
    return _read("meats")


def statecrime() -> pd.DataFrame:
    """Crime and social indicators of the US states and the District of Columbia in 2009.

    ``violent`` and ``murder`` are rates per 100,000 people; ``hs_grad``, ``poverty``, ``single``,
    ``white`` and ``urban`` are percentages.

    Examples
    --------
    >>> statecrime().shape
    (51, 7)
    """
    return _read("statecrime", "state")


def elnino() -> pd.DataFrame:
    """Monthly mean sea surface temperature off Peru and Ecuador in °C, for 1950 to 2010.

    Examples
    --------
    >>> elnino().shape
    (61, 12)
    """
    return _read("elnino", "year")


def grunfeld() -> pd.DataFrame:
    """Investment, market value and capital stock of 11 US firms from 1935 to 1954, in long form.

    Examples
    --------
    >>> grunfeld().columns.tolist()
    ['invest', 'value', 'capital', 'firm', 'year']
    """
    return _read("grunfeld")
