PYTHON ?= python3
BIN := .venv/bin
# Stealing keeps a file's tests, and so what they share, with one worker.
PYTEST := pytest -n auto --dist worksteal --durations 20
NATIVE := $(wildcard runtime/native/*.[ch] runtime/native/gpu/*.[ch] runtime/simulator/*.[ch])

.PHONY: demo develop pythons test test-full test-slow test-pythons test-install test-oldest fuzz fuzz-programs gpu-check lint bench bench-programs bench-functions bench-generation bench-models bench-onnx bench-torch figures clean

demo: .venv/.opc
	$(BIN)/python examples/demo.py

# What `lint` and `test` would install, with one build of the C extensions.
develop: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[lint,test]'
	touch .venv/.opc .venv/.extra-lint .venv/.extra-test

test: .venv/.opc .venv/.extra-test
	$(BIN)/$(PYTEST) -m "not full"

test-full: test-pythons test-slow

# Slow cases, and those that need Clang, an aarch64 cross compiler, qemu, or the GPU vendors'
# toolchains.
test-slow: .venv/.opc .venv/.extra-test .toolchains/env
	. .toolchains/env && $(BIN)/$(PYTEST) -m full

# Each Python has its own bytecode, so the interpreter is tested on each. The newest also takes all
# that meets Python's or NumPy's behaviour, which leaves out the tests from a graph onwards.
QUICK := -m "not full or deferred"
INTERPRETER := tests/compiler/frontends/python/interpreter
BACK_END := passes compiler/emit compiler/export test_fuzz_graphs.py test_language_model.py
test-pythons: pythons
	.toolchains/python3.12/venv/bin/$(PYTEST) $(QUICK) $(INTERPRETER)
	.toolchains/python3.13/venv/bin/$(PYTEST) $(QUICK) $(INTERPRETER)
	.toolchains/python3.14/venv/bin/$(PYTEST) $(QUICK) $(BACK_END:%=--ignore=tests/%)

pythons: .toolchains/.pythons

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

.toolchains/.pythons: .ci/install-python pyproject.toml setup.py $(NATIVE)
	bash $< 3.12 --editable . scipy pytest pytest-xdist
	bash $< 3.13 --editable . scipy pytest pytest-xdist
	bash $< 3.14 --editable '.[test]'
	touch $@

.venv/.opc: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.extra-%: pyproject.toml | .venv/.opc
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
