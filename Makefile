# Each target creates the virtual environment that it needs on first use.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# The environment of the libraries that the benchmarks compare with (see pyproject.toml).
PEERS_VENV = $(or $(PATHKIN_PEERS),.venv-peers)
PEERS_PYTHON_VERSION = 3.13

# The stamp's name contains the Python version, so another version triggers a rebuild.
PRINT_VERSION = -c 'import sys; print("%d.%d" % sys.version_info[:2])'
PYTHON_VERSION := $(shell $(PYTHON) $(PRINT_VERSION) 2>/dev/null)
VENV_STAMP = $(VENV)/.python-$(PYTHON_VERSION)

.PHONY: demo test lint bench peers constraints check-python

demo: $(VENV)/.base
	@$(BIN)/pathkin demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench peers
	$(BIN)/python benchmarks/run.py $(ONLY)

peers: $(PEERS_VENV)/.peers

# Pins the newest versions that pyproject.toml allows. Peers get Pathkin's NumPy and SciPy versions.
COMPILE = $(BIN)/uv pip compile --quiet --universal --upgrade --no-header --no-annotate
constraints: $(VENV)/.bench
	$(COMPILE) --python-version 3.15 --all-extras pyproject.toml -o constraints.txt
	$(COMPILE) --python-version $(PEERS_PYTHON_VERSION) --group peers -c constraints.txt \
		-o constraints-peers.txt

check-python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || { \
		echo "Pathkin requires Python 3.15 or newer, but $(PYTHON) is $(or $(PYTHON_VERSION),missing)." \
			"Install it, or run: make PYTHON=/path/to/python3.15" >&2; exit 1; }

$(VENV_STAMP): | check-python
	@test "$$($(BIN)/python $(PRINT_VERSION) 2>/dev/null)" = $(PYTHON_VERSION) || \
		$(PYTHON) -m venv $$(test -f $(VENV)/pyvenv.cfg && echo --clear) $(VENV)
	@touch $@

$(VENV)/.base: $(VENV_STAMP) pyproject.toml constraints.txt
	@echo "Installing Pathkin into $(VENV) (first use only)..." >&2
	@$(INSTALL) -e .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) -e ".[$*]"
	@touch $@

# PYENV_VERSION activates pyenv's shim for that version, and has no effect without pyenv.
$(PEERS_VENV)/.peers: constraints-peers.txt | $(VENV)/.bench
	PYENV_VERSION=$(PEERS_PYTHON_VERSION) $(BIN)/uv venv --quiet --no-project --allow-existing \
		--python $(PEERS_PYTHON_VERSION) $(PEERS_VENV)
	$(BIN)/uv pip sync --quiet --python $(PEERS_VENV) constraints-peers.txt
	@touch $@
