# make install, uninstall and deb.

PREFIX ?= /usr/local
DEB_MAINTAINER ?= The epd project
MANUALS := $(patsubst docs/man/%.scd,$(BUILD)/share/man/%,$(wildcard docs/man/*.scd))

.PHONY: install uninstall deb manuals

manuals: $(MANUALS)
$(BUILD)/share/man/%: docs/man/%.scd
	@mkdir -p $(@D)
	scdoc <$< >$@

install:
	@$(INSTALL_MISSING) build
	+@$(SUBMAKE) -s programs manuals
	@tools/packaging/tree.sh install '$(PREFIX)' '$(DESTDIR)' $(BUILD)

uninstall:
	@tools/packaging/tree.sh uninstall '$(PREFIX)' '$(DESTDIR)'

deb:
	@$(INSTALL_MISSING) build deb
	+@$(SUBMAKE) -s programs manuals
	@tools/packaging/deb.sh $(BUILD) $(VERSION) '$(DEB_MAINTAINER)'
