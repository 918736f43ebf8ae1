# Builds into $(BUILD), laid out as an install prefix. Plain `make` never installs anything.
#
#   make demo        the main job, end to end        make deps       install every package
#   make test        the tests; ONLY=suite for one   make lint       formatters and linters
#   make test-gpu    the same cases on a GPU         make format     rewrite the sources
#   make test-long   soaks and huge shapes           make wheels     the Python package
#   make install     PREFIX, DESTDIR; also uninstall make deb        make clean

VERSION := 0.2.0
BUILD ?= build
JOBS ?= $(shell nproc)
# Of pytest, with two to spare since tests often wait. With 0, they run in pytest's own process.
WORKERS ?= $(shell echo $$(($(JOBS) < 7 ? $(JOBS) + 2 : 8)))

# Python is the system's, since that is where the packages put pytest.
PYTHON ?= /usr/bin/python3
VENV := $(BUILD)/venv/bin/python
PYTEST = PYTHONDONTWRITEBYTECODE=1 $(if $(TORCH),$(TORCH_PYTHON),$(PYTHON)) -m pytest tests --build=$(BUILD) \
	$(if $(ONLY),--only=$(ONLY)) $(if $(NO_SANITIZERS),--no-sanitizers) $(PYTEST_FLAGS)
SUBMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
INSTALL_MISSING := tools/scripts/deps.sh
# These take a download, which a run of another suite alone is spared.
TORCH := $(if $(filter-out python frameworks bootstrap,$(ONLY)),,torch)
FRAMEWORKS := $(if $(filter-out frameworks,$(ONLY)),,frameworks)
GUEST_IMAGE := $(if $(filter-out guest,$(ONLY)),,guest-image)
FUZZERS := $(if $(filter-out fuzz,$(ONLY))$(NO_SANITIZERS),,fuzzers)
# These two suites have no programs of their own, and use no sanitizer.
TEST_PROGRAMS := $(if $(filter python frameworks,$(ONLY)),,test-programs)
SANITIZED := $(if $(filter python frameworks,$(ONLY))$(NO_SANITIZERS),,sanitized)
TORCH_KIND := $(if $(filter test-gpu,$(MAKECMDGOALS)),gpu,cpu)

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
.PHONY: all programs demo deps test test-gpu test-long test-programs sanitized lint format clean

include tools/make/toolchains.mk tools/make/product.mk tools/make/tests.mk tools/make/python.mk \
	tools/make/lint.mk

all: programs
	@echo "platforms built: $(PLATFORMS)$(if $(PLATFORMS_MISSING), (no compiler for: $(PLATFORMS_MISSING)))"

# Each of these builds in a second make, which sees the compilers that were just installed.
demo:
	@$(INSTALL_MISSING) build
	+@$(SUBMAKE) -s all
	@$(BUILD)/bin/epctl run --private -- tools/scripts/demo.sh $(BUILD)

deps:
	@$(INSTALL_MISSING) build test launchers workers guest hip fuzz lint

test:
	@$(INSTALL_MISSING) build test launchers workers guest hip fuzz
	+@$(SUBMAKE) -s WITHOUT_GPU=1 $(TORCH) $(FRAMEWORKS) $(GUEST_IMAGE) all $(TEST_PROGRAMS) \
		$(SANITIZED) $(FUZZERS)
	@$(PYTEST) --tier=ci --numprocesses=$(WORKERS) --dist=loadgroup

test-gpu test-long: test-%:
	@$(INSTALL_MISSING) build test $(if $(filter long,$*),guest fuzz)
	+@$(SUBMAKE) -s TORCH_KIND=$(TORCH_KIND) $(TORCH) $(FRAMEWORKS) all $(TEST_PROGRAMS) \
		$(if $(filter long,$*),$(SANITIZED) $(FUZZERS) $(GUEST_IMAGE))
	@$(PYTEST) --tier=$*

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
