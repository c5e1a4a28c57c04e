import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from statsmodels.iolib.summary import Summary

import tracereg as tr

NAMES = ["<b>a&b</b>", "x_1^2%", "a,b", "=1+1", "$x$\\{", "-2+3", "line\nbreak"]


@pytest.fixture
def summary(data):
    frame = data[["y1", "a", "b", "z", "k", "y2", "y3"]].set_axis(NAMES, axis=1)
    return tr.rsc("`<b>a&b</b>` ~ .", frame).fit(1).summary()


def test_is_a_statsmodels_summary(summary):
    assert isinstance(summary, Summary)
    assert summary.tables[-1].data[0][:3] == ["Response", "Term", "Estimate"]
    assert repr(summary) == str(summary) == summary.as_text()
    summary.add_extra_txt(["My <note>"])
    assert "My &lt;note&gt;" in summary._repr_html_()


def test_names_stay_text_in_html(summary):
    cells = {cell.text for cell in ElementTree.fromstring(summary.as_html()).iter("td")}
    assert cells >= set(NAMES)


def test_names_stay_text_in_csv(summary):
    cells = {cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row}
    assert cells >= {"<b>a&b</b>", "a,b", "'=1+1", "'-2+3"}
    assert all(re.fullmatch(r"-[\d.e-]+", x) for x in cells if x.startswith(tuple("=+-@")))


def test_names_stay_text_in_latex(summary):
    latex = summary.as_latex()
    assert r"x\_1\textasciicircum{}2\%" in latex
    assert r"\textless{}b\textgreater{}a\&b" in latex
    assert r"\$x\$\textbackslash{}\{" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(summary, tmp_path):
    page = "\\documentclass{article}\\begin{document}\n" + summary.as_latex() + "\\end{document}"
    (tmp_path / "page.tex").write_text(page)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


@pytest.mark.parametrize(("shape", "rank"), [((90, 400, 300), 60), ((9, 3, 4), 2), ((50, 1, 1), 0)])
def test_fits_one_screen_at_any_size(rng, shape, rank):
    rows, p, q = shape
    names = [f"{'a_very_long_name_' * 4}{n}" for n in range(p + q)]
    data = pd.DataFrame(rng.standard_normal((rows, p + q)) * 1e-9, columns=names)
    formula = f"{' + '.join(names[:q])} ~ {' + '.join(names[q:])}"
    lines = str(tr.rsc(formula, data).fit(rank).summary()).splitlines()
    assert len(lines) <= 38
    assert max(map(len, lines)) <= 78


def test_shows_the_figures_of_the_fit(data):
    results = tr.rsc("cols('y*') ~ a + b + z + g", data).fit()
    text = str(results.summary())
    above, below = text.split("- threshold -")
    rows = [line.split() for line in above.splitlines() if re.match(r" +\d+ ", line)]
    shown = np.array([row[1:5] for row in rows], float)
    expected = results.selection.loc[1 : results.rank]
    np.testing.assert_allclose(shown[:, :2], expected[["singular_value", "threshold"]], rtol=1e-3)
    np.testing.assert_allclose(shown[:, 3], expected["rsquared"], atol=5e-4)
    assert f"{results.sigma:.3f} on 294 df" in above
    assert ".params" in below
    assert "ridge='auto'" not in text
    assert "ridge='auto'" in str(tr.rsc("y1 + y2 ~ a*g*b", data).fit().summary())
