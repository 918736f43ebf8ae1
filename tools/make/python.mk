# The Python package: its wheels, and the Python in which its tests and its type checks run.

PACKAGE := libclient/python
TORCH_FOLDER := $(BUILD)/torch-$(TORCH_KIND)
TORCH_PYTHON ?= $(TORCH_FOLDER)/bin/python

.PHONY: torch wheels

torch: $(if $(filter $(TORCH_FOLDER)/%,$(TORCH_PYTHON)),$(TORCH_FOLDER)/ready)
$(TORCH_FOLDER)/ready:
	@PYTHON=$(PYTHON) tools/scripts/torch-env.sh $(@D) $(TORCH_KIND)

wheels:
	@$(INSTALL_MISSING) build test
	+@$(SUBMAKE) -s all $(VENV)
	@rm -rf $(BUILD)/wheels
	@EPD_PREFIX=$(abspath $(BUILD)) $(VENV) -m pip wheel -q --no-deps -w $(BUILD)/wheels \
		$(PACKAGE) $(PACKAGE)/deep_ep $(PACKAGE)/mori
	@ls $(BUILD)/wheels/*.whl
