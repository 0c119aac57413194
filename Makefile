# Each target sets up .venv on first use, with the Python version in .python-version.
# PYTHON=path selects an interpreter that is not on PATH.
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable
REQUIRED_VERSION := $(shell cat .python-version)
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)

.PHONY: demo app test test-gpu-code lint bench check-install FORCE

demo: .venv/has-core .venv/fresh-kernels
	$(BIN)/tomo-scmd demo -o demo.png --overwrite

# make app DATA=directory lets the app read the scans in that directory.
app: .venv/has-core .venv/fresh-kernels
	$(BIN)/tomo-scmd app $(if $(DATA),--data "$(DATA)")

test: .venv/has-test .venv/fresh-kernels
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

# The GPU tests, on an emulation of CuPy that needs no GPU.
test-gpu-code: .venv/has-test .venv/fresh-kernels
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -m gpu --emulate-gpu

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench .venv/fresh-kernels
	$(BIN)/python -m benchmarks

# Installs the last commit into temporary environments. It takes several minutes.
check-install:
	@python=$$(.ci/find-python) && "$$python" .ci/check_install.py $(if $(SCAN),"$(SCAN)")

# Recreates .venv if its interpreter is missing or has another version.
.venv/has-uv: $(if $(filter $(REQUIRED_VERSION),$(VENV_VERSION)),,FORCE)
	@python=$$(.ci/find-python) && echo "Creating .venv with $$python" && "$$python" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/has-core: pyproject.toml .venv/has-uv
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml .venv/has-uv
	$(INSTALL) ".[$*]"
	touch $@

# A changed kernel outdates all the compiled ones, which would pile up.
.venv/fresh-kernels: $(shell grep -rlE --include='*.py' '^@(inline_function|inner_kernel|kernel|intrinsic)|numba.njit' tomo_scmd) .venv/has-uv
	find tomo_scmd -name '*.nb[ic]' -delete
	touch $@
