"""Run the README, the docs and the vignettes, and write their outputs and figures in place.

A vignette is a Markdown file. Each ``python`` block runs as a notebook cell would; what it prints
follows in a ``text`` block, and what it draws as an image.

    python vignettes/build.py [FILE.md ...]
"""

import ast
import contextlib
import io
import os
import re
import sys
from pathlib import Path

import jupytext
import matplotlib
import matplotlib.pyplot as plt
import pandas as pd

FOLDER = Path(__file__).resolve().parent
ROOT, FIGURES = FOLDER.parent, FOLDER / "figures"
VIGNETTES = sorted(FOLDER.glob("0*.md"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *VIGNETTES]
CELL = re.compile(
    r"(?P<cell>^```python\n(?P<code>(?s:.*?))^```\n)"
    r"(\n```text\n(?s:.*?)^```\n)?(\n!\[.*\]\(.*figures/.*\)\n)*",
    re.MULTILINE,
)


def run_cell(code: str, namespace: dict) -> str:
    """What the code prints, and the value of its last line unless that is a plot."""
    body = ast.parse(code).body
    last = body.pop().value if isinstance(body[-1], ast.Expr) else ast.Constant(None)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(ast.Module(body, []), "<cell>", "exec"), namespace)
        expression = ast.fix_missing_locations(ast.Expression(last))
        value = eval(compile(expression, "<cell>", "eval"), namespace)
        if value is not None and not plt.get_fignums():
            print(repr(value))
    return "\n".join(line.rstrip() for line in printed.getvalue().splitlines())


def render(path: Path, draw: bool = False) -> str:
    """The page with fresh outputs. Its figures are saved only with ``draw``."""
    matplotlib.use("agg")
    plt.close("all")
    namespace, names = {"__name__": "__main__"}, []

    def refresh(match: re.Match) -> str:
        text = match["cell"]
        if output := run_cell(match["code"], namespace):
            text += f"\n```text\n{output}\n```\n"
        for number in plt.get_fignums():
            names.append(figure := FIGURES / f"{path.stem.lower()}-{len(names) + 1}.png")
            if draw:
                plt.figure(number).savefig(figure, dpi=90, metadata={"Software": None})
            link = Path(os.path.relpath(figure, path.parent)).as_posix()
            text += f"\n![Figure {len(names)}]({link})\n"
        plt.close("all")
        return text

    with pd.option_context("display.width", 88, "display.max_columns", 14):
        return CELL.sub(refresh, path.read_text(encoding="utf-8"))


def notebook(path: Path) -> str:
    """The page as a notebook that is ready to run."""
    cells = jupytext.reads(CELL.sub(r"\g<cell>", path.read_text(encoding="utf-8")), "md")
    cells.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    for number, cell in enumerate(cells.cells):
        cell.id = f"cell-{number}"
    return jupytext.writes(cells, "ipynb") + "\n"


def build(path: Path) -> None:
    for stale in FIGURES.glob(f"{path.stem.lower()}-*.png"):
        stale.unlink()
    path.write_text(render(path, draw=True), encoding="utf-8")
    if path in VIGNETTES:
        path.with_suffix(".ipynb").write_text(notebook(path), encoding="utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        build(page)
        print("built", page.relative_to(ROOT))
