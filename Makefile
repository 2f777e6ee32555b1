PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: demo test test-lowest lint format site bench gpu-check

demo: .venv/.base
	$(BIN)/okulo train ltl okulo/GridWorld-v1 --tasks e31dup,ga211dup --steps 250k --warmup-steps 100k --out runs/demo
	$(BIN)/okulo eval runs/demo --task "F(gem & F door)" --episodes 200 --video runs/demo/media/obey.mp4

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 8

# On the lowest versions that pyproject.toml allows. Only the tests' own tools are the newest.
test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install uv
	$(BIN)/uv venv --clear -p $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install -p $(LOWEST) --resolution lowest-direct -r pyproject.toml --extra cluster --extra onnx --extra procgen \
		--extra suites --extra wandb --extra mlflow
	$(BIN)/uv pip install -p $(LOWEST) -e '.[docs]' hatchling hypothesis opencv-python-headless pytest pytest-timeout pytest-xdist
	$(LOWEST)/bin/pytest -n auto --maxprocesses 8

site: .venv/.dev
	$(BIN)/mkdocs build

bench: .venv/.bench
	$(BIN)/python benchmarks/race.py

gpu-check: .venv/.dev
	$(BIN)/python benchmarks/gpu_check.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "okulo needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@ .venv/.base

.venv/.procgen: .venv/.dev
	$(BIN)/python -m pip install -c constraints.txt -e '.[procgen]'
	touch $@

.venv/.bench: .venv/.procgen
	$(BIN)/python -m pip install -c constraints.txt -e '.[bench]'
	touch $@
