PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# The tests start hundreds of processes, and each would compile its sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint unit oldest-flower wheel constraints
.SILENT:

demo: $(VENV)/.installed
	$(BIN)/fedguild demo

# The other checks run one by one beside the unit tests, which often wait for a server.
test: $(VENV)/.tools
	$(MAKE) --no-print-directory --jobs 2 unit lint oldest-flower wheel

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Tests in one file may share a federation or a trained model, so a file stays with one worker.
# The demo's tests run on the wheel.
unit: $(VENV)/.tools
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile \
		--no-loadscope-reorder --ignore tests/cli/test_demo.py $(TESTS)

oldest-flower: $(VENV)/.tools
	tools/check_oldest_flower.sh $(abspath $(BIN))/python

wheel: $(VENV)/.tools
	tools/check_wheel.sh $(abspath $(BIN))/python

constraints: $(VENV)/.installed
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o constraints.txt

# pip compiles on one core. Like pip, we pass over a package's files that are not valid Python.
$(VENV)/.installed: pyproject.toml constraints.txt
	echo "Installing fedguild in $(VENV). The first time takes a few minutes."
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --no-compile -e .
	$(BIN)/python -m compileall -qq --workers 0 fedguild $(VENV)/lib || true
	touch $@

# TensorFlow Privacy's own requirements conflict with Flower's; the parts used here need none.
$(VENV)/.tools: $(VENV)/.installed tools/install_anvil.sh tools/install_chromium.sh
	tools/install_chromium.sh & $(INSTALL) --no-compile -e ".[test]" && wait
	$(INSTALL) --no-deps tensorflow-privacy==0.9.0
	tools/install_anvil.sh $(BIN)/python
	touch $@
