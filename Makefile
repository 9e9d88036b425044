PYTHON ?= python3.15
DATA ?= ../shared/data
BIN := .venv/bin

BENCHMARKS := alerts cluster scoring fitting intervals serving suggest large commands

.PHONY: demo test test-images lint experiments bench-release bench-detect bench-console bench-ingest soak soak-detection constraints $(BENCHMARKS:%=bench-%)

demo: .venv/.installed
	$(BIN)/flowsift demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

test-images: .venv/.installed-dev
	$(BIN)/pytest -m image

$(BENCHMARKS:%=bench-%): bench-%: .venv/.installed-bench
	$(BIN)/python -m loadtests.bench_$* $(DATA)

bench-release: .venv/.installed-bench
	$(BIN)/python -m loadtests.bench_release $(DATA) $(if $(REVISION),--revision $(REVISION)) $(CASES:%=--case %)

bench-detect: .venv/.installed
	$(BIN)/python -m loadtests.bench_detect

bench-console: .venv/.installed
	$(BIN)/python -m loadtests.bench_console $(if $(FLOWS),--flows $(FLOWS))

bench-convert: .venv/.installed-bench
	$(BIN)/python -m loadtests.bench_convert $(if $(ROWS),--rows $(ROWS))

bench-ingest: .venv/.installed
	$(BIN)/python -m loadtests.bench_ingest $(if $(ROWS),--rows $(ROWS))

soak-detection: .venv/.installed
	$(BIN)/python -m loadtests.soak_detection $(if $(DURATION),--seconds $(DURATION)) $(if $(RATE),--rate $(RATE))

soak: .venv/.installed
	$(BIN)/python -m loadtests.soak $(if $(DURATION),--seconds $(DURATION))

experiments: .venv/.installed-ladder
	for name in $$($(BIN)/python -c 'from training.experiments.registry import EXPERIMENTS; print(*EXPERIMENTS)'); do \
		$(BIN)/flowsift experiment $$name --data $(DATA) || exit; done

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: .venv/.installed
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.15 \
		--no-header --no-annotate -o constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@
