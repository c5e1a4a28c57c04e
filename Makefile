PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint vignettes docs bench

demo: $(VENV)/.with-plot  ## Print the summary of a bundled data set
	@$(BIN)/python -m tracereg.demo

test: $(VENV)/.with-test  ## Run the tests, the docstring examples and the documents
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

vignettes: $(VENV)/.with-test  ## Rewrite the outputs and figures of the vignettes and other pages
	$(BIN)/python vignettes/build.py

docs: $(VENV)/.with-docs  ## Build the manual into site/
	rm -rf build/pages && mkdir -p build/pages
	tar -cf - *.md docs vignettes tracereg/datasets/data/NOTICE.md | tar -xf - -C build/pages
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.with-bench  ## Time every operation beside its peers; ONLY=word picks some, SMALL=1 is a dry run
	$(BIN)/python -m benchmarks $(ONLY)

# uv installs several times faster than pip, on all cores.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.with-%: setup.cfg pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable ".[$*]"
	@touch $@
