PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint peers benchmark

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# make demo FOLDER=/path/to/dicom sends your own images.
demo: setup
	$(BIN)/pancreas-node demo $(if $(FOLDER),"$$FOLDER")

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The programs that the tests talk to, on Debian or Ubuntu. Needs root.
peers:
	apt-get update
	DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
		orthanc orthanc-dicomweb dcmtk dicom3tools postgresql

benchmark: setup
	$(BIN)/python benchmarks/pipeline.py
