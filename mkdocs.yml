site_name: tracereg
# `make docs` gathers the pages here, in the layout of the repository, so that links work in both.
docs_dir: build/pages
theme: readthedocs
nav:
  - README.md
  - Vignettes:
      - vignettes/01-getting-started.md
      - vignettes/02-choosing-the-rank.md
      - vignettes/03-ordination.md
      - vignettes/04-more-predictors-than-rows.md
      - vignettes/05-completion.md
      - vignettes/06-panels.md
      - vignettes/07-matrix-predictors.md
      - vignettes/08-theory.md
      - vignettes/09-counts.md
  - Manual:
      - docs/formulas.md
      - docs/results.md
      - docs/summary.md
      - docs/regression.md
      - docs/noise.md
      - docs/robust.md
      - docs/selection.md
      - docs/ordination.md
      - docs/completion.md
      - docs/dependence.md
      - docs/trace.md
      - docs/families.md
      - docs/methods.md
      - docs/dask.md
      - docs/performance.md
      - docs/limits.md
      - docs/saving.md
      - docs/from-r.md
      - docs/api.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
      - tracereg/datasets/data/NOTICE.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
