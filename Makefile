PYTHON ?= python3
BIN := .venv/bin
# All that run on a CPU, but llama-cpp, which is compiled. For fewer, or for a GPU's: make install EXTRAS=cuda,tensorrt
EXTRAS ?= dev,diffusers,finetune,hub,openvino,postgres,redis,s3,sound,tables,torch,tvm

.PHONY: install run test test-install lint

install: .venv/with-$(EXTRAS)

# For another address: make run ARGS='--port 8080'
run: .venv/with-example
	$(BIN)/quantbench serve --example $(ARGS)

# Compiled first, since the tests start many processes, which may be told not to cache bytecode.
# Three at a time even on two cores, since many tests wait for a server.
test: install .venv/tensorrt-bindings .venv/genai
	$(BIN)/python -m compileall -q alembic backend benchmarks cli frontend tests workers
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Installs from the package index, as a new user would.
test-install: install
	$(BIN)/pytest -m install tests/install $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("quantbench needs Python 3.11 or newer. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# An empty file for each set of extras that has been installed.
.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[example,$*]'
	touch $@ .venv/with-example

# For the contract tests: 1 MB each, without TensorRT itself. They exist only for some systems.
.venv/tensorrt-bindings: | $(BIN)/pip
	-$(BIN)/python -m pip install --no-deps --target $@/10 tensorrt-cu12-bindings==10.16.1.11
	-$(BIN)/python -m pip install --no-deps --target $@/11 tensorrt-cu12-bindings==11.4.0.106

# A language model's bundle is loaded in it. Kept apart, since it would bring a second onnxruntime.
.venv/genai: | $(BIN)/pip
	-$(BIN)/python -m pip install --no-deps --target $@ onnxruntime-genai==0.18.0
