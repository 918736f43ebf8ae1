$(eval $(call test_program,scale,$(wildcard tests/scale/*.c)))
