PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := dev,docs,notebooks,backbones
ARVIZ1_PYTHON ?= python3.12
LOWEST_PYTHON ?= python3.11
STUDENTS ?= build/students

.PHONY: install demo test test-slow lint typecheck docs notebooks students results test-arviz1 test-lowest

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

demo: install
	$(BIN)/unbraid demo

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

# The notebooks, the manual's examples, the experiments and the simulations.
test-slow: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folder mapping in setup.cfg, so it checks the tree that an install would make.
typecheck: install
	rm -rf build/typecheck
	$(BIN)/python -c "from setuptools import setup; setup()" --quiet build_py --build-lib build/typecheck
	cd build/typecheck && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p unbraid

# The manual as a site in build/site. Any warning fails it, such as a broken link or a page outside docs/index.rst.
docs: install
	rm -rf build/site
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs . build/site
	echo '<meta http-equiv="refresh" content="0; url=docs/index.html">' > build/site/index.html

# Runs every notebook in full and stores its outputs.
notebooks: install
	$(BIN)/python -m nbconvert --execute --inplace --coalesce-streams notebooks/*.ipynb \
		--ExecutePreprocessor.store_widget_state=False --ExecutePreprocessor.record_timing=False

# The course without its outputs, and without the cells that are tagged "solution".
students: install
	$(BIN)/python -m nbconvert --to notebook --output-dir "$(STUDENTS)" notebooks/*.ipynb \
		--TagRemovePreprocessor.enabled=True --TagRemovePreprocessor.remove_cell_tags solution \
		--ClearOutputPreprocessor.enabled=True

results: install
	$(BIN)/python -m unbraid.experiments.results_page docs

# ArviZ 1.x needs Python 3.12 or newer, so it gets an environment of its own.
test-arviz1:
	test -x .venv-arviz1/bin/python || $(ARVIZ1_PYTHON) -m venv .venv-arviz1
	.venv-arviz1/bin/python -m pip install --quiet --editable ".[dev]" "arviz>=1"
	.venv-arviz1/bin/python -m pytest tests/analysis/test_containers.py tests/api/rovae/test_export.py

# Every direct dependency at the lowest version that setup.cfg allows, in an environment of its own.
test-lowest:
	test -x .venv-lowest/bin/python || $(LOWEST_PYTHON) -m venv .venv-lowest
	sed -n 's/^    \([A-Za-z0-9_-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[dev,backbones]"
	.venv-lowest/bin/python -m pytest --numprocesses 2 --dist worksteal
