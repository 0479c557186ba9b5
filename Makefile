PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.ready
PACKAGES := vscode-extension/node_modules/.ready
OLDER_TVM := .venv/tvm-0.26
# Apart from the rest, since TVM takes seconds longer to import where it finds PyTorch.
TORCH := .venv/torch
# The oracle for stencils. Apart from the rest, so that no test of ours can import it by mistake.
GT4PY := .venv/gt4py
BENCH ?= compiler registers scaling simulator real_sizes checker editor explorer stencil engine launch debugger

.PHONY: demo test lab env lint vsix test-tvm test-torch test-gt4py test-slow test-exhaustive test-browser test-ptx test-install bench gpu-check screenshots

demo: $(ENV)
	$(BIN)/tirx explore examples/softmax.py
	$(BIN)/tirx explore examples/softmax.py -o build/softmax.html

test: $(ENV)
	$(BIN)/pytest -q -n auto --dist worksteal

lab: $(ENV)
	$(BIN)/tirx lab --folder . $(LAB_FLAGS)

env: $(ENV)

lint: $(ENV) $(PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd vscode-extension && npm run --silent check

vsix: $(PACKAGES)
	cd vscode-extension && npm run --silent package

# Apart from the rest, which import the reference: the two cannot share a process.
test-tvm: $(ENV) $(OLDER_TVM)
	$(BIN)/pytest -q -n auto --dist worksteal -m tvm tests/apache_tvm
	PYTHONPATH=$(abspath $(OLDER_TVM)) $(BIN)/pytest -q -n auto --dist worksteal -m 'tvm and not newer_tvm' tests/apache_tvm

test-torch: $(ENV) $(TORCH)
	PYTHONPATH=$(abspath $(TORCH)) $(BIN)/pytest -q -n auto --dist worksteal -m torch tests/virtual_gpu

test-gt4py: $(ENV) $(GT4PY)
	$(BIN)/pytest -q -m gt4py tests/test_gt4py_oracle.py

test-slow: $(ENV)
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

test-browser: $(ENV) vsix
	cd vscode-extension && npm test --silent
	$(BIN)/pytest -q -m browser tests/browser

test-exhaustive: $(ENV)
	TIRX_EXHAUSTIVE=1 $(BIN)/pytest -q -n auto --dist worksteal
	TIRX_EXHAUSTIVE=1 $(BIN)/pytest -q -n auto --dist worksteal -m slow -k 'not test_forms_assemble'

test-ptx: $(ENV)
	TIRX_EXHAUSTIVE=1 $(BIN)/pytest -q -n auto -m '' tests/test_ptx_table.py -k assemble

test-install: $(ENV)
	$(BIN)/pytest -q -n auto -m install tests/install

gpu-check: $(ENV)
	$(BIN)/uv sync --quiet --frozen --inexact --python $(BIN)/python --extra gpu
	$(BIN)/python -c "import tirx.backend.cuda.devices as d; exit(not d.find_gpu() and 'There is no GPU.')"
	$(BIN)/pytest -q -n 4 -m gpu
	if [ -d ../shared/accept ]; then $(BIN)/python ../shared/accept kernels --steps cuda; fi
	$(BIN)/python benchmarks/gpu.py

bench: $(ENV) $(TORCH)
	$(BIN)/uv sync --quiet --frozen --inexact --python $(BIN)/python --extra bench
	for name in $(BENCH); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || exit; done

screenshots: $(ENV) vsix
	TIRX_SCREENSHOTS=build/screenshots $(BIN)/pytest -q -m browser -k 'control or file_for_apache or wrong_phase'
	cp build/screenshots/lab-debugger.png docs/debugger.png
	cp build/screenshots/lab-controls.png docs/notebook.png
	cp build/screenshots/vscode-tvm.png docs/editor.png

$(ENV): pyproject.toml uv.lock $(wildcard jupyter_ext/labextension/static/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv sync --quiet --frozen --inexact --python $(BIN)/python --extra dev --extra lab --extra tvm
	touch $@

$(OLDER_TVM): | $(ENV)
	$(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python --target $@ apache-tvm==0.26.0

$(TORCH): | $(ENV)
	$(BIN)/python -m pip install --quiet --target $@ torch==2.13.0

$(GT4PY): | $(ENV)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $@ gt4py==1.1.12

$(PACKAGES): vscode-extension/package-lock.json
	cd vscode-extension && npm ci --ignore-scripts
	touch $@
