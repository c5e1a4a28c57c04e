"""The code in the README, the docs and the vignettes runs, and prints what the pages show."""

import json
import re
import runpy

import pytest

from vignettes import build

NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")


def last_digit(number):
    mantissa, _, exponent = number.partition("e")
    return 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))


@pytest.mark.parametrize("page", build.PAGES, ids=lambda page: page.name)
def test_outputs_are_current(page):
    shown, fresh = page.read_text(encoding="utf-8"), build.render(page)
    assert NUMBER.sub("0", fresh).split() == NUMBER.sub("0", shown).split(), "run: make vignettes"
    for old, new in zip(NUMBER.findall(shown), NUMBER.findall(fresh), strict=True):
        # Another machine may round the last decimal the other way.
        slack = 1.01 * last_digit(old) if "." in old else 0
        assert abs(float(new) - float(old)) <= slack, "run: make vignettes"
    for link in re.findall(r"\]\(([^):#]+)[#)]", shown):
        assert (page.parent / link).exists()


@pytest.mark.parametrize("page", build.VIGNETTES, ids=lambda page: page.name)
def test_notebooks_are_current(page):
    def cells(text):
        return [cell["source"] for cell in json.loads(text)["cells"]]

    stored = page.with_suffix(".ipynb").read_text(encoding="utf-8")
    assert cells(stored) == cells(build.notebook(page))


def test_the_demo_prints_the_readmes_summary(capsys):
    runpy.run_path(str(build.ROOT / "tracereg" / "demo.py"), run_name="__main__")
    assert capsys.readouterr().out in (build.ROOT / "README.md").read_text(encoding="utf-8")
