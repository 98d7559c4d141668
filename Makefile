PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[diffusers,example,finetune,hub,openvino,postgres,redis,s3,tables,tvm,dev]'
	touch $@

# For another address: make run ARGS='--port 8080'
run: install
	$(BIN)/quantbench serve --example $(ARGS)

# Compiled first, since the tests start many processes, which may be told not to cache bytecode.
test: install .venv/tensorrt-bindings
	$(BIN)/python -m compileall -q alembic backend cli frontend workers
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# For the contract tests: 1 MB each, without TensorRT itself. They exist only for some systems.
.venv/tensorrt-bindings: | .venv/installed
	-$(BIN)/python -m pip install --no-deps --target $@/10 tensorrt-cu12-bindings==10.16.1.11
	-$(BIN)/python -m pip install --no-deps --target $@/11 tensorrt-cu12-bindings==11.4.0.106

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
