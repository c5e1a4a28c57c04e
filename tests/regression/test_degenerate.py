"""On the smallest and oddest data, every method answers or refuses in the package's own words."""

import inspect

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import tracereg as tr

OPTIONS = [
    {},
    {"rank": 0},
    {"rank": 1},
    {"rank": "cv"},
    {"rank": "strs"},
    {"rank": "gic"},
    {"ridge": "auto"},
    {"ridge": 2},
    {"scaling": "whiten"},
    {"scaling": "standardize"},
    {"cov_type": "HC3"},
    {"sigma": 1},
]
ASKS = [
    lambda fit: fit.summary().as_html(),
    lambda fit: (fit.selection, fit.explained_variance, fit.scores, fit.matrix),
    lambda fit: (fit.coef_table(), fit.get_prediction().summary_frame()),
    lambda fit: (fit.aic, fit.rsquared_adj, fit.get_influence()),
    lambda fit: (fit.rank_test(), fit.compare_ranks()),
    lambda fit: [fit.anova(by, 3) for by in (None, "terms", "margin", "axis")],
    lambda fit: fit.bootstrap(2).conf_int(),
]


def attempt(job, *arguments, **options):
    try:
        return job(*arguments, **options)
    except ValueError:
        assert inspect.trace()[-1].code_context[0].lstrip().startswith("raise ")
        assert inspect.trace()[-1].frame.f_globals["__name__"].startswith("tracereg")
        return None


@settings(max_examples=150)
@given(
    st.sampled_from([1, 2, 3, 4, 9]),
    st.lists(st.sampled_from(["y", "one", "exact", "twin", "I(1 - y)"]), min_size=1, unique=True),
    st.lists(st.sampled_from(["a", "b", "ab", "nil", "g", "0", "Condition(a)", "cols('w*')"])),
    st.sampled_from(OPTIONS),
)
def test_answers_or_refuses(rows, left, right, options):
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(
        rng.standard_normal((rows, 13)), columns=["y", "a", "b", *map("w{}".format, range(10))]
    )
    data = data.assign(
        one=0.1, nil=0, exact=2 * data.a, twin=data.y, ab=data.a + data.b, g=list("pq" * 5)[:rows]
    )
    model = tr.rsc(f"{' + '.join(left)} ~ {' + '.join(['1', *right])}", data)
    if fit := attempt(model.fit, **options):
        assert np.isfinite(fit.matrix.to_numpy()).all()
        assert not np.isinf(fit.params.to_numpy()).any()
        assert np.isfinite(fit.resid.to_numpy()).all()
        # Without an intercept, a fit may do worse than the mean that its terms could have given.
        assert (-np.inf if "0" in right else -1e-9) <= fit.rsquared <= 1 + 1e-9
        for ask in ASKS:
            attempt(ask, fit)
