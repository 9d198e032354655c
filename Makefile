# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test test-oldest lint docs bench compare survey asv

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The tests of containers and interfaces, on the oldest versions that pyproject.toml allows, with a cache of their own.
test-oldest:
	$(MAKE) VENV=.venv-oldest .venv-oldest/.oldest
	NUMBA_CACHE_DIR=.venv-oldest/cache $(subst $(VENV),.venv-oldest,$(BIN))/python -m pytest -n 2 \
		tests/containers tests/interfaces $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check . benchmarks/gate
	$(BIN)/ruff format --check . benchmarks/gate
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

# Quick timings with pytest-benchmark: make bench ARGS="-k float32"
bench: $(VENV)/.test
	$(BIN)/python -m pytest benchmarks/test_cases.py::test_case --benchmark-enable \
		--benchmark-max-time=0.3 --benchmark-columns=min,median,iqr,rounds $(ARGS)

# Every row beside the peers, written to docs/performance.md; or only some: make compare ROWS=float32
compare: $(VENV)/.compare
	$(MAKE) VENV=.venv-statsforecast .venv-statsforecast/.statsforecast
	$(BIN)/python -m benchmarks.compare '$(value ROWS)' $(ARGS)

# Random calls beside the peers, written to docs/performance.md; or only some: make survey ARGS=averages
survey: $(VENV)/.compare
	$(BIN)/python -m benchmarks.survey $(ARGS)

# Any asv command: make asv ARGS="run --bench Windows"
asv: $(VENV)/.asv
	test -e ~/.asv-machine.json || $(BIN)/asv machine --yes
	$(BIN)/asv $(value ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# A dependency group of pyproject.toml.
$(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
