PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := "$(BIN)/python" -m pip install --disable-pip-version-check --quiet --constraint constraints.txt
export PATH := $(BIN):$(PATH)

.PHONY: install demo lint check test benchmarks gpu bundle

install: .venv/installed

# torch comes first and alone, so that nothing else picks its build. fairseq's own pins cannot be resolved.
.venv/installed: setup.py constraints.txt _nbmlm_fairseq_hook.py
	@echo "Setting up .venv. This takes a few minutes, once."
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	$(PIP) torch wheel
	$(PIP) --editable '.[dev]'
	$(PIP) --no-deps fairseq==0.12.2
	touch $@

demo: install
	@train_scripts/demo.sh "$$DATA" $(OPTIONS)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# A test is skipped as soon as it reaches for fairseq.
check: lint
	NBMLM_TEST_NO_FAIRSEQ=1 "$(BIN)/pytest" --numprocesses 3 --dist worksteal -r fE

# One process more than there are cores in CI, as several tests mostly wait.
test: lint
	"$(BIN)/pytest" --numprocesses 3 --dist worksteal

.venv/peers: .venv/installed
	$(PIP) --editable '.[benchmarks]'
	touch $@

benchmarks: .venv/peers
	"$(BIN)/python" benchmarks/speed/speed.py $(PARTS)

gpu: install
	"$(BIN)/pytest" -m gpu
	"$(BIN)/python" benchmarks/speed/speed.py gpu

# One archive with all that the GPU tests and benchmarks need on a node with no network.
bundle: install
	"$(BIN)/python" bundle/pack.py $(OPTIONS)
