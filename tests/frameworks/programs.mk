# The frameworks, from PyPI. `make test` runs only Megatron, and a torch for GPUs has its own triton.

PINS := tests/frameworks/pins
PIN_LISTS := $(if $(WITHOUT_GPU),$(PINS)/megatron.txt $(PINS)/triton.txt,$(wildcard $(PINS)/*.txt))

.PHONY: frameworks
frameworks: torch
	@tools/scripts/fetch-frameworks.sh $(TORCH_PYTHON) $(BUILD)/frameworks \
		$(filter-out $(if $(filter gpu,$(TORCH_KIND)),$(PINS)/triton.txt),$(PIN_LISTS))
