PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(wildcard runtime/native/*.[ch] runtime/native/gpu/*.[ch] runtime/simulator/*.[ch])

.PHONY: demo test test-full test-pythons test-install test-oldest fuzz fuzz-programs gpu-check lint bench bench-programs bench-functions bench-generation bench-models bench-onnx bench-torch figures clean

demo: .venv/.opc
	$(BIN)/python examples/demo.py

test: .venv/.opc .venv/.extra-test
	$(BIN)/pytest -n auto -m "not full"

# The rest: slow cases, and those that need Clang, an aarch64 cross compiler, qemu, or the GPU
# vendors' toolchains.
test-full: .venv/.opc .venv/.extra-test .toolchains/env test-pythons
	. .toolchains/env && $(BIN)/pytest -n auto -m full

# Each Python has its own bytecode, so the front end is tested on each, and all else on the newest.
test-pythons:
	bash .ci/test-python 3.12 tests/compiler/frontends/python/interpreter
	bash .ci/test-python 3.13 tests/compiler/frontends/python/interpreter
	bash .ci/test-python 3.14

# Random graphs against NumPy. ARGS=--help lists the options.
fuzz: .venv/.opc .venv/.extra-test
	PYTHONPATH=tests $(BIN)/python -m fuzz.graphs $(ARGS)

# Random programs with loops, branches and state, against themselves without `jit`.
fuzz-programs: .venv/.opc .venv/.extra-test
	PYTHONPATH=tests $(BIN)/python -m fuzz.programs $(ARGS)

test-install:
	PYTHON=$(PYTHON) bash .ci/check-install

test-oldest:
	bash .ci/check-oldest

lint: .venv/.opc .venv/.extra-lint .venv/.extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p opc -p benchmarks -p tools
	$(BIN)/lint-imports

bench: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Two parts of `make bench`, alone. ARGS='heat --engine opc' runs one program on one engine.
bench-programs: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m benchmarks.programs $(ARGS)

bench-functions: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m benchmarks.functions $(ARGS)

bench-generation: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m benchmarks.models.generation $(ARGS)

bench-models: bench-onnx bench-torch

bench-onnx: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m benchmarks.models.onnx_models $(ARGS)

bench-torch: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m benchmarks.models.torch_models $(ARGS)

# Rewrites the means and the chart in the docs. ARGS=build/bench first copies in the last runs.
figures: .venv/.opc .venv/.extra-bench
	$(BIN)/python -m tools.figures $(ARGS)

# Checks this machine's first GPU in a few minutes, and writes gpu-report.txt. ARGS=--full runs all.
gpu-check: .venv/.opc
	$(BIN)/python -m benchmarks.gpu_check --torch-from $(PYTHON) $(ARGS)

clean:
	rm -rf .venv .toolchains build dist *.egg-info runtime/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.toolchains/env: .ci/install-toolchains | $(BIN)/python
	PYTHON=$(abspath $(BIN))/python bash $< .toolchains

.venv/.opc: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.extra-%: pyproject.toml | .venv/.opc
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
