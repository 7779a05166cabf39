PYTHON ?= python3
WORKERS ?= 3
BIN := .venv/bin
OHIF_VERSION ?= 3.13.2

.PHONY: setup demo test test-slow lint docs peers reference ohif provider benchmark faults

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
# PyPI's torch brings 3 GB of CUDA. Without a GPU, take a wheel that pip has on disk, else the CPU build.
	@if [ "$(TORCH)" != cuda ] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then \
		torch="$(BIN)/pip install --constraint constraints.txt --no-deps torch"; \
		$$torch --no-index 2>/dev/null \
		|| $$torch --retries 0 --timeout 10 --index-url https://download.pytorch.org/whl/cpu \
		|| echo "PyTorch's CPU build is out of reach; taking torch from the usual index."; \
	fi
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# make demo FOLDER=/path/to/dicom sends your own images.
demo: setup
	$(BIN)/pancreas-node demo $(if $(FOLDER),"$$FOLDER")

# The tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE would make each compile.
test: TIER = not slow
test-slow: TIER = slow
test test-slow: setup
	$(BIN)/python -m compileall -q dicom_node pipelines storage benchmarks
	OMP_NUM_THREADS=1 $(BIN)/pytest -m '$(TIER)' --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The reference of settings and commands.
docs: setup
	$(BIN)/python docs/generate.py

# The programs that the tests talk to, on Debian or Ubuntu. Needs root.
peers:
	apt-get update
	DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
		orthanc orthanc-dicomweb dcmtk dicom3tools postgresql chromium openssl systemd

# nnU-Net itself, which one test and two benchmarks compare with. The node never sees it.
reference: .venv/nnunet/.installed

.venv/nnunet/.installed: .venv/.installed $(wildcard benchmarks/reference/requirements*.txt)
	rm -rf $(@D)
	$(BIN)/pip install --no-deps --target $(@D)/new -r benchmarks/reference/requirements.txt
	$(BIN)/pip install --no-deps --target $(@D)/old -r benchmarks/reference/requirements-old.txt
	touch $@

# The viewer that the slow tests open the results in. Needs npm.
ohif: .venv/ohif-$(OHIF_VERSION)/.installed

.venv/ohif-%/.installed: | .venv/.installed
	rm -rf $(@D)
	mkdir $(@D)
	npm pack --loglevel=error --pack-destination $(@D) @ohif/app@$*
	tar -xzf $(@D)/ohif-app-$*.tgz -C $(@D) --strip-components=2 package/dist
	rm $(@D)/ohif-app-$*.tgz
	touch $@

# The OpenID provider that the slow tests sign in at. Needs npm; version 9 would need Node.js 22.
provider: .venv/oidc-provider/.installed

.venv/oidc-provider/.installed: | .venv/.installed
	npm install --loglevel=error --no-audit --no-fund --ignore-scripts --prefix $(@D) oidc-provider@8.8.1
	touch $@

benchmark: setup reference
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/pipeline.py
	$(BIN)/python benchmarks/cohort_memory.py
	$(BIN)/python benchmarks/inference.py
	$(BIN)/python benchmarks/parity.py
	$(BIN)/python benchmarks/web.py
	$(BIN)/python benchmarks/site_evaluation.py
	$(BIN)/python benchmarks/site_loop.py
	$(BIN)/python benchmarks/housekeeping.py
	$(BIN)/python benchmarks/mr.py
	$(BIN)/python benchmarks/receive.py
	$(BIN)/python benchmarks/service.py --postgresql
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/many_series.py
	$(BIN)/python benchmarks/sizing.py

faults: setup
	$(BIN)/python benchmarks/faults.py
