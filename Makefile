PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Compiling all of transformers, scipy and pandas takes longer than compiling what is imported.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
PYTEST = $(BIN)/python -m pytest -q --timeout 900
QUICK = $(PYTEST) -n auto --maxprocesses 8 -m "not server"
SHARING_TESTS = tests/mirror tests/teams
CLI_TESTS = tests/cli tests/test_docs.py tests/test_examples.py
SIDE_BY_SIDE = tests/compatibility/side_by_side
ACROSS_PYTHONS = tests/rigs/edits/test_pythons.py
CACHE_TESTS = tests/cache tests/rigs/edits
OTHER_PYTHONS ?= python3.12 python3.13 python3.14
OLD_PANDAS = 2.2.3 2.3.3
RELEASE = 91984f0cb0d7c040f220083b7eb8656e2c6c0ef8
RELEASE_VENV = $(VENV)/release-$(RELEASE)

# Images often set this. Each interpreter that a test starts would then compile all it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cache test-release test-servers test-rigs test-pythons test-integrations
.PHONY: test-sharing test-cli test-pandas lint soak mutants bench clean

# `make demo TEXT=folder` runs it on other text.
demo: $(VENV)/.core
	$(BIN)/python examples/token_map.py $(TEXT)

test: $(VENV)/.test
	$(QUICK) $(addprefix --ignore=,$(SHARING_TESTS) $(CLI_TESTS) tests/rigs $(SIDE_BY_SIDE))

test-sharing: $(VENV)/.test
	$(QUICK) $(SHARING_TESTS)

test-cli: $(VENV)/.test
	$(QUICK) $(CLI_TESTS)

# Needs git, and a clone whose history reaches the release.
test-release: $(VENV)/.test $(RELEASE_VENV)/.installed
	CASSTORE_TEST_RELEASE=$(RELEASE_VENV) $(PYTEST) -n 2 $(SIDE_BY_SIDE)

# Needs nginx and minio on PATH.
test-servers: $(VENV)/.test
	tests/support/isolated $(PYTEST) -n 2 -m server --ignore tests/rigs

# Needs a C compiler, and root for some.
test-rigs: $(VENV)/.test
	$(PYTEST) -n 2 tests/rigs --ignore $(ACROSS_PYTHONS)

# What a cached call depends on is read from bytecode and from a trace, and both differ between
# versions. Needs OTHER_PYTHONS on PATH, oldest first.
test-pythons: $(VENV)/.test $(OTHER_PYTHONS:%=test-%)
	CASSTORE_TEST_PYTHONS="$(OTHER_PYTHONS:%=$(abspath $(VENV))/%/bin/python)" \
		$(PYTEST) -n 2 $(ACROSS_PYTHONS)

# 3.12 traces as 3.13 does, so it is spared the slow rigs.
test-python3.12: CACHE_TESTS = tests/cache
test-python3.%:
	$(MAKE) test-cache PYTHON=python3.$* VENV=$(VENV)/python3.$* CACHE_TESTS="$(CACHE_TESTS)"

test-cache: $(VENV)/.test
	$(PYTEST) -n 2 -m "not server" $(CACHE_TESTS) --ignore $(ACROSS_PYTHONS)

# Each old pandas lies in a folder of its own, in front of the test environment's.
test-pandas: $(VENV)/.test $(OLD_PANDAS:%=$(VENV)/pandas-%/.installed)
	for version in $(OLD_PANDAS); do \
		CASSTORE_TEST_PANDAS=$$version PYTHONPATH=$(abspath $(VENV))/pandas-$$version \
			$(PYTEST) -n 2 tests/formats/test_pandas.py tests/formats/test_codecs.py || exit; \
	done

# Needs root, and micromamba and minio on PATH.
test-integrations:
	tests/integrations/run

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict casstore cli
	$(BIN)/lint-imports

soak: $(VENV)/.test
	CASSTORE_SOAK=1 $(PYTEST) --timeout 0 -n 2 tests/rigs --ignore $(ACROSS_PYTHONS)
	CASSTORE_SOAK=1 $(PYTEST) -n 2 tests/formats
	CASSTORE_SOAK=1 tests/support/isolated $(PYTEST) tests/mirror/test_crowd.py

mutants: $(VENV)/.test
	$(BIN)/python -m tests.rigs.mutate

# Needs nginx, minio, s5cmd, rclone, rsync, casync, curl and GNU time.
# `make bench CASES="hit ingest"` runs only those.
bench: $(VENV)/.bench
	tests/support/isolated $(BIN)/python -m benchmarks $(CASES)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

# The release gets the versions of its dependencies that it was tested with.
$(RELEASE_VENV)/.installed: | $(BIN)/python
	$(PYTHON) -m venv --clear $(@D)
	git archive --prefix casstore/ --output $(@D)/casstore.tar $(RELEASE)
	git show $(RELEASE):constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(@D)/constraints.txt \
		"$(@D)/casstore.tar[pandas]"
	touch $@

$(VENV)/pandas-%/.installed: | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --target $(@D) pandas==$* tzdata
	touch $@
