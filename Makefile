PYTHON ?= python3
VENV ?= .venv
# The package allows a range; these environments pin one build.
TORCH ?= torch==2.13.0
# The ends of the range that the manual claims.
OLDEST := PYTHON=$(CURDIR)/.tools/python3.10/bin/python VENV=build/venv-oldest TORCH=torch==2.5.1
NEWEST := PYTHON=$(CURDIR)/.tools/python3.14/bin/python VENV=build/venv-newest TORCH=torch
EXTRAS := hf,wandb,tensorboard,summary,profile,tqdm,mpi
SHELL_FILES = $(wildcard shell/*.sh shell/lib/*.sh shell/lib/*/*.sh src/ezpz/*/*.sh src/ezpz/agent/*/*.sh bats-tests/*.bats bats-tests/*.bash) \
	$(wildcard tests/harm/unusual/*.sh) bin/ezpz-env scripts/install-tools scripts/test-shells tests/lab/slurm-lab tests/lab/in-debian tests/lab/image-runtime .ci/run

SHELL := bash
export TEST_TOOLS := $(CURDIR)/.tools
# The tools come last, so that their bash 4.4 runs only where a test asks for it.
IN_VENV := PATH="$(abspath $(VENV))/bin:$$PATH:$(TEST_TOOLS)/bin"

.PHONY: help demo test test-shell test-python test-all test-gpu lint bench faults harm slow long-run dist ready tools

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile

demo: ## set up as a user would, and train on local ranks
	mkdir -p build/demo
	cd build/demo && source ../../shell/ezpz.sh && EZPZ_TORCH='$(TORCH)' ezpz_setup_env && \
		ezpz_launch python -m ezpz.examples.minimal

test: test-shell test-python ## install what is missing, and run every test

test-shell: ready
	$(IN_VENV) nice scripts/test-shells

# Tests wait for about half of their time, so it takes five workers to keep two cores busy.
test-python: ready
	$(IN_VENV) pytest -q -n 5 --dist loadfile --no-loadscope-reorder --durations=15 $(PYTEST_FLAGS)

test-all: ## also on Slurm 26.05, and the oldest and newest Python and torch (needs root; about 15 GB)
	status=0; \
		TEST_DEBIANS='trixie sid' TEST_PYTHONS=3.10 $(MAKE) test || status=1; \
		$(MAKE) test $(OLDEST) PYTEST_FLAGS="$(PYTEST_FLAGS) -m 'not newer_torch'" || status=1; \
		$(MAKE) test $(NEWEST) || status=1; \
		exit $$status

# The tests of usage measure the GPU, so they come last, and one at a time.
test-gpu: ## what only a GPU can show, with PYTHON's own torch; TEST_GPU_RECORDS=DIR keeps the runs
	export PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}"; \
		$(PYTHON) -m pytest -q -n 6 tests/gpu --ignore=tests/gpu/test_usage.py; first=$$?; \
		$(PYTHON) -m pytest -q tests/gpu/test_usage.py && exit $$first

lint: ready ## ruff, mypy, import-linter, shellcheck and shfmt
	$(IN_VENV) ruff check
	$(IN_VENV) ruff format --check
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports
	$(IN_VENV) shellcheck $(SHELL_FILES)
	$(IN_VENV) shfmt -d $(SHELL_FILES)

bench: ready ## every performance target, beside its baseline (needs root)
	$(IN_VENV) python benchmarks/all.py

faults: ready ## a campaign of seeded faults in the lab (needs root)
	$(IN_VENV) python tests/faults/campaign.py

harm: ready ## healthy jobs, with troubles or unusual programs, that must come to no harm (needs root)
	$(IN_VENV) python tests/harm/campaign.py $(HARM_FLAGS)

long-run: ready ## a training run that outlasts its jobs, on Slurm and an imitation of PBS (needs root)
	$(IN_VENV) python tests/submit/campaign.py

slow: ready ## a campaign of slow, leaking and healthy jobs (needs root)
	$(IN_VENV) python tests/slow/campaign.py

dist: build/packer/installed ## dist/ezpz.sh and the wheel, to be served at URL=...
	build/packer/bin/python scripts/dist.py $(if $(URL),--url '$(URL)')

build/packer/installed:
	$(PYTHON) -m venv build/packer
	build/packer/bin/python -m pip install -q hatchling
	touch $@

# Bytecode is compiled as an install would, whatever PYTHONDONTWRITEBYTECODE says.
ready: $(VENV)/installed $(VENV)/quick-imports tools
	$(VENV)/bin/python -m compileall -q src

tools: | $(VENV)/bin/pip
	$(IN_VENV) scripts/install-tools

$(VENV)/quick-imports: tests/quick_imports.py | $(VENV)/bin/pip
	site=$$(echo $(VENV)/lib/python*/site-packages) && install -m 644 $< $$site && \
		$(VENV)/bin/python -m py_compile $$site/quick_imports.py && \
		echo 'import os; "TEST_QUICK_IMPORTS" in os.environ and __import__("quick_imports")' >$$site/quick_imports.pth
	touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml requirements-dev.txt | $(VENV)/bin/pip
	DS_BUILD_OPS=0 PYTHONDONTWRITEBYTECODE= $(VENV)/bin/python -m pip install -q --use-pep517 '$(TORCH)' -e '.[$(EXTRAS)]' -r requirements-dev.txt
	touch $@
