PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
STUBS_OUT ?= proto
FUZZ_SECONDS ?= 120

.PHONY: help setup demo test fuzz check-gpu lint stubs pins

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 16

setup: $(INSTALLED) ## Create .venv from the pinned versions

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' || \
	  { echo "Install Python 3.14, or name it: make PYTHON=PATH. ONNX Runtime has no build for 3.15."; exit 1; }
	@echo "Setting up $(VENV). On Linux this downloads about 3 GB, most of it for torch."
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[dev]"
	touch $@

demo: $(INSTALLED) ## Train and serve a small job board, and compare its delivery with VCG's
	$(BIN)/python examples/demo.py

test: $(INSTALLED) ## Run the tests
	$(BIN)/pytest -n auto -rs

fuzz: $(INSTALLED) ## Feed each reader damaged input for FUZZ_SECONDS, in 4 GB of memory
	ulimit -v 4000000; FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/pytest -n auto -rP --show-capture=stdout tests/test_fuzz.py

check-gpu: $(INSTALLED) ## On a GPU: name the card, run the tests, and time training
	$(BIN)/python -c 'import torch; print(torch.cuda.get_device_name())'
	$(BIN)/pytest -n 4 -rs
	$(BIN)/python -m benchmarks.training.speed --device cuda

lint: $(INSTALLED) ## Check style, types and import directions
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: $(INSTALLED) ## Regenerate the Python stubs from the .proto files
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
		--python_out=$(STUBS_OUT) --grpc_python_out=$(STUBS_OUT) \
		--mypy_out=quiet:$(STUBS_OUT) --mypy_grpc_out=quiet:$(STUBS_OUT) proto/preferencenet/v1/*.proto

pins: ## Pin the versions that are in .venv now
	{ echo "# The tested version of every dependency. Written by make pins."; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; } > constraints.txt
