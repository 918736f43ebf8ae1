test-programs: $(if $(SANITIZE),,manuals)
