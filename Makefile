PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv links packages from one cache, so each further environment takes a second or two.
UV ?= $(BIN)/uv
INSTALL = $(UV) pip install --quiet --system-certs
NEW_VENV = $(UV) venv --quiet --clear --no-project --no-managed-python
# An install compiles the C, so that is among what it is made from.
PINS = pyproject.toml constraints.txt $(wildcard casstore/deps/*/*.c casstore/deps/world/c/*)
PYTEST_OPTIONS = -m pytest -q --timeout 900 --dist worksteal
QUICK_OPTIONS = $(PYTEST_OPTIONS) -n auto --maxprocesses 8 -m "not server"
PYTEST = $(BIN)/python $(PYTEST_OPTIONS)
QUICK = $(BIN)/python $(QUICK_OPTIONS)
SHARING_TESTS = tests/mirror tests/teams tests/lockfiles
CLI_TESTS = tests/cli tests/test_docs.py tests/test_examples.py
ACROSS_PYTHONS = tests/rigs/edits/test_pythons.py
ALL_TESTS = $(sort $(wildcard tests/test_*.py) $(patsubst %/,%,$(dir $(wildcard tests/*/test_*.py))))
OTHER_TESTS = $(SHARING_TESTS) $(CLI_TESTS) tests/rigs tests/guests tests/integrations \
	tests/projects tests/world
MAIN_TESTS = $(filter-out $(OTHER_TESTS),$(ALL_TESTS))
EDITS = tests/rigs/edits/test_random.py tests/rigs/edits/test_table.py
SOAKS = $(addprefix soak-,rigs values pythons crowd guests)
OTHER_PYTHONS ?= python3.12 python3.13 python3.14
PROJECT_PYTHONS ?= python3.11 python3.14
OLD_PANDAS = 2.3.3
LIGHT_EXTRAS = s3 gcs azure remote sign arrow pandas
LOWEST_TESTS = tests/config tests/formats tests/sources tests/cli/test_commands.py \
	tests/teams/test_signatures.py $(addprefix tests/transport/test_,aws.py azure.py google.py) \
	$(addprefix tests/mirror/test_,backends.py network.py packs.py)

# Images often set this. Each interpreter that a test starts would then compile all it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest test-servers test-rigs test-pythons test-integrations test-projects
.PHONY: test-maps test-sharing test-cli test-pandas test-world test-guests
.PHONY: lint soak $(SOAKS) mutants bench clean

# `make demo TEXT=folder` runs it on other text.
demo: $(VENV)/.core
	$(BIN)/python examples/never_stale.py
	$(BIN)/python examples/token_map.py $(TEXT)

test: $(VENV)/.test
	$(QUICK) $(filter-out tests/maps,$(MAIN_TESTS))

test-maps: $(VENV)/.test
	$(QUICK) tests/maps

test-sharing: $(VENV)/.test
	$(QUICK) $(SHARING_TESTS)

test-cli: $(VENV)/.test
	$(QUICK) $(CLI_TESTS)

# Needs nginx, minio and azurite on PATH. Many of these wait between retries, hence more
# workers than cores.
test-servers: $(VENV)/.test
	tests/support/isolated $(PYTEST) -n 4 -m server --ignore tests/rigs --ignore tests/world

# Real readers, tools and clients. Needs nginx, minio, azurite and curl on PATH.
test-world: $(VENV)/.world
	tests/support/isolated $(PYTEST) -n 3 tests/world

# Needs a C compiler, and root for some.
test-rigs: $(VENV)/.test
	$(PYTEST) -n 2 tests/rigs --ignore $(ACROSS_PYTHONS)

# Needs qemu, and Debian's Python as PYTHON. The tests of one NFS version share a guest.
test-guests: $(VENV)/.test
	$(PYTEST) -n 2 --dist loadgroup tests/guests

# What a cached call depends on is read from bytecode and from a trace, and both differ between
# versions. Needs OTHER_PYTHONS on PATH, oldest first, and python3.15.
test-pythons: $(VENV)/.test $(OTHER_PYTHONS:%=test-%) test-python3.15
	CASSTORE_TEST_PYTHONS="$(OTHER_PYTHONS:%=$(abspath $(VENV))/%/bin/python)" \
		$(PYTEST) -n 2 $(ACROSS_PYTHONS)

# They all trace alike, so only one runs more. `make soak` runs more on each.
test-python3.%: TESTS = tests/deps tests/cache/test_decorator.py tests/cache/test_callables.py \
	tests/cache/test_generators.py tests/cache/test_async.py tests/cache/test_effects.py
test-python3.14: TESTS = $(filter-out tests/maps tests/compatibility,$(MAIN_TESTS)) \
	$(filter-out %/test_history.py %/test_reuse.py,$(wildcard tests/maps/test_*.py)) \
	tests/compatibility/test_pickles.py tests/rigs/edits/test_random.py
test-python3.15: TESTS = tests/deps/test_hearing.py tests/deps/test_lazy_imports.py
test-python3.%: $(VENV)/python3.%/.test
	$(VENV)/python3.$*/bin/python $(QUICK_OPTIONS) $(TESTS)

# These are the tests that use a dependency most. Needs nginx, minio and azurite on PATH.
test-lowest: $(VENV)/lowest/.test
	$(VENV)/lowest/bin/python -m tests.compatibility.lowest $(LIGHT_EXTRAS)
	tests/support/isolated $(VENV)/lowest/bin/python $(PYTEST_OPTIONS) -n 3 $(LOWEST_TESTS) \
		-k "not million_refs"

# Each old pandas lies in a folder of its own, in front of the test environment's.
test-pandas: $(VENV)/.test $(OLD_PANDAS:%=$(VENV)/pandas-%/.installed)
	for version in $(OLD_PANDAS); do \
		CASSTORE_TEST_PANDAS=$$version PYTHONPATH=$(abspath $(VENV))/pandas-$$version \
			$(PYTEST) -n 2 tests/formats/test_pandas.py tests/formats/test_codecs.py || exit; \
	done

# Caches calls into real projects, installed as the user's own code. Needs PROJECT_PYTHONS on PATH.
test-projects: $(PROJECT_PYTHONS:%=$(VENV)/projects-%/.installed)
	for python in $(PROJECT_PYTHONS); do \
		tests/support/isolated $(VENV)/projects-$$python/bin/python -m pytest -q --timeout 900 \
			tests/projects || exit; \
	done

# Needs root, and micromamba and minio on PATH.
test-integrations: $(VENV)/.core
	tests/integrations/run

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict casstore cli
	$(BIN)/lint-imports

# It takes hours, so each part is a target too.
soak: $(SOAKS)

soak-rigs: $(VENV)/.test
	CASSTORE_SOAK=1 $(PYTEST) --timeout 0 -n 2 tests/rigs --ignore $(ACROSS_PYTHONS)

soak-values: $(VENV)/.test
	CASSTORE_SOAK=1 $(PYTEST) -n 2 tests/formats

soak-pythons:
	$(MAKE) $(OTHER_PYTHONS:%=test-%) TESTS="$(MAIN_TESTS) $(SHARING_TESTS) $(EDITS)"

soak-crowd: $(VENV)/.test
	CASSTORE_SOAK=1 tests/support/isolated $(PYTEST) tests/mirror/test_crowd.py

soak-guests:
	CASSTORE_SOAK=1 $(MAKE) test-guests

# Needs nginx on PATH.
mutants: $(VENV)/.world
	tests/support/isolated $(BIN)/python -m tests.rigs.mutate

# Needs nginx, minio, s5cmd, rclone, rsync, casync, b3sum, curl and GNU time.
# `make bench CASES="hit ingest"` runs only those.
bench: $(VENV)/.bench $(VENV)/projects-python3.11/.installed
	BENCH_PROJECTS=$(abspath $(VENV))/projects-python3.11 \
		tests/support/isolated $(BIN)/python -m benchmarks $(CASES)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(VENV)/.core: $(PINS) | $(BIN)/python $(UV)
	$(INSTALL) --python $(@D) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.test $(VENV)/.world $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(PINS) | $(BIN)/python $(UV)
	$(INSTALL) --python $(@D) --constraint constraints.txt --editable ".[$*]"
	touch $@

.PRECIOUS: $(VENV)/python3.%/.test
$(VENV)/python3.%/.test: $(PINS) | $(UV)
	$(NEW_VENV) --python python3.$* $(@D)
	$(INSTALL) --python $(@D) --constraint constraints.txt --editable ".[test]"
	touch $@

# Some of the pinned libraries have no build for it, so it gets the newest of a few.
$(VENV)/python3.15/.test: $(PINS) | $(UV)
	$(NEW_VENV) --python python3.15 $(@D)
	$(INSTALL) --python $(@D) --editable . $$(grep -E '^(coverage|hypothesis|pytest)' constraints.txt)
	touch $@

# The lower bounds are resolved alone, or what only the tests need would raise them. That then
# gets the newest versions that fit the bounds.
$(VENV)/lowest/.test: $(PINS) | $(BIN)/python $(UV)
	$(NEW_VENV) --python $(BIN)/python $(@D)
	$(UV) pip compile --quiet --system-certs --python $(@D) --resolution lowest-direct \
		$(LIGHT_EXTRAS:%=--extra %) --output-file $(@D)/lowest.txt pyproject.toml
	grep -E '^(hypothesis|pytest)' constraints.txt >> $(@D)/lowest.txt
	$(INSTALL) --python $(@D) --constraint $(@D)/lowest.txt --editable ".[test]"
	touch $@

$(VENV)/pandas-%/.installed: | $(BIN)/python $(UV)
	rm -rf $(@D)
	$(INSTALL) --python $(VENV) --no-deps --target $(@D) pandas==$* tzdata
	touch $@

# With their records beside them, the projects would be libraries. Some ask for their own version.
$(VENV)/projects-%/.installed: $(PINS) $(wildcard tests/projects/*.txt) | $(UV)
	$(NEW_VENV) --python $* $(@D)
	$(INSTALL) --python $(@D) --constraint constraints.txt --editable . \
		--requirement tests/projects/libraries.txt
	$(INSTALL) --python $(@D) --no-deps --target $(@D)/projects \
		--requirement tests/projects/projects.txt
	mkdir $(@D)/records
	mv $(@D)/projects/*.dist-info $(@D)/records
	touch $@
