PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Two workers of one thread each: the tests' tensors are too small to share between cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-long lint bench race gpu

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@

demo: .venv/.installed
	$(BIN)/python train.py +experiment=demo

test: .venv/.installed
	$(PYTEST)

test-slow: .venv/.installed
	$(PYTEST) -m slow

test-long: .venv/.installed
	$(PYTEST) -m long

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers are AGPL and stay in an environment of their own, on the same torch.
.peers/.installed: benchmarks/peers.txt .venv/.installed
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install -r $< $$($(BIN)/python -m pip list --format=freeze | grep -E '^(torch|torchvision|openvino)==')
	touch $@

bench: .peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

race: .peers/.installed
	$(BIN)/python -m benchmarks.race $(ARGS)

gpu: .venv/.installed
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.gpu $(ARGS)
