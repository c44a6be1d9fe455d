PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slurm test-slurm-24.11 test-slurm-26.05 test-k8s lint bench

demo: .venv/.installed
	@$(BIN)/nccl-triage demo

test: .venv/.installed-test
	@tests/slurm/install.sh
	@tests/k8s/install.sh
	tests/run.sh

test-slurm: .venv/.installed-test
	@tests/slurm/install.sh
	$(BIN)/pytest -m slurm -v

test-slurm-24.11:
	tests/slurm/on-debian.sh trixie

test-slurm-26.05:
	tests/slurm/on-debian.sh forky

test-k8s: .venv/.installed-test
	@tests/k8s/install.sh
	$(BIN)/pytest -m k8s -v

bench: .venv/.installed-test
	@$(BIN)/python -m benchmarks

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && \
		$(PYTHON) -c 'import ensurepip' 2>/dev/null || \
		case "$(MAKECMDGOALS)" in *test*) tests/install-system-packages.sh python3 python3-venv ;; \
		*) echo "Python 3.11 or later is needed, with venv (on Debian: python3-venv)." \
		        "To choose one: make PYTHON=python3.12"; exit 2 ;; esac
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv ..."
	@$(BIN)/pip install --quiet --disable-pip-version-check -e .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv, with the $* tools ..."
	@$(BIN)/pip install --quiet --disable-pip-version-check -e '.[$*]'
	@touch $@
