"""Multivariate tests, against R's stored answers and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import tracereg as tr
from tests.regression.test_ordination import DATA, HELLINGER, VEGAN, close

LEFT = "log1p(cbind(sp1, sp2, sp3, sp4)) ~ "
FIGURES = ["statistic", "F", "df_num", "df_den"]


def fit(right, **options):
    return tr.rsc(LEFT + right, DATA).fit(**options)


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("test", ["Pillai", "Wilks", "Hotelling-Lawley", "Roy"])
def test_the_four_statistics_are_rs(test, kind):
    table = fit("use * wet + N").manova(test, type=kind)
    assert table.index.tolist() == ["use", "wet", "N", "use:wet"]
    close(table[FIGURES], VEGAN["manova"][kind - 1][test])
    close(table.pvalue, stats.f.sf(table.F, table.df_num, table.df_den))


def test_contrasts_are_cars():
    results = fit("use * wet + N", cov_type="nonrobust")
    close(results.wald_test("use[T.pasture] = use[T.wild]")[FIGURES], VEGAN["equal"])
    close(results.wald_test("Intercept = 2, wet[T.yes] + 2 * N = 0")[FIGURES], VEGAN["joint"])
    close(results.wald_test([[0, 1, -1, 0, 0, 0, 0]])[FIGURES], VEGAN["equal"])


@pytest.mark.parametrize("errors", [{"cov_type": "HC3"}, {"cov_type": "cluster"}])
def test_a_robust_contrast_of_one_response_is_statsmodels(errors):
    if errors["cov_type"] == "cluster":
        errors = errors | {"cov_kwds": {"groups": np.arange(36) % 12}}
    ours = tr.rsc("sp1 ~ N + P + pH", DATA).fit(**errors).wald_test("N = P + 1")
    theirs = smf.ols("sp1 ~ N + P + pH", DATA).fit(use_t=True, **errors).f_test("N = P + 1")
    assert_allclose([ours.F, ours.pvalue], [theirs.fvalue, theirs.pvalue])


def test_nested_fits_in_either_order():
    larger, smaller = fit("use * wet + N"), fit("wet + scale(N)")
    for table in (larger.compare(smaller, "Wilks"), smaller.compare(larger, "Wilks")):
        close(table[[*FIGURES, "pvalue"]].iloc[0], VEGAN["nested"])
    fits = [tr.rsc(f"{HELLINGER} ~ {x}", DATA).fit("full") for x in ("N", "N + use + P")]
    close(fits[0].compare(fits[1]).F.iloc[0], VEGAN["nested_F"])


def test_responses_that_sum_to_a_constant_count_one_less():
    block = "cbind(sp1, sp2, sp3), pseudocount=1"
    centred = tr.rsc(f"clr({block}) ~ use + N", DATA).fit().manova()
    ratios = "I(log1p(sp1) - log1p(sp3)) + I(log1p(sp2) - log1p(sp3)) ~ use + N"
    pd.testing.assert_frame_equal(centred, tr.rsc(ratios, DATA).fit().manova())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit("N").compare(fit("P + pH")), "not nested"),
        (lambda: fit("N").compare(fit("P + N + Condition(z)")), "conditions of the larger"),
        (lambda: fit("N").compare(tr.rsc("sp1 ~ N + P", DATA).fit()), "same rows, responses"),
        (lambda: fit("N").wald_test("P = 0"), "Cannot read"),
        (lambda: fit("N").wald_test("N = 0, N = 1"), "follow from"),
        (lambda: fit("N + I(2 * N)").wald_test([[0, 0, 1]]), "aliased"),
        (lambda: fit("N", groups=np.arange(36) % 12).manova(), "independent and alike"),
        (lambda: tr.rsc("cols('sp*') ~ N", DATA[:10]).fit().manova(), "as many residual"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
