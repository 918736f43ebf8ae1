"""The two names that SGLang takes from MORI's compiled module."""

GDA_CONNECTION_NONE = 0


class DevCommRequirements:
    """Any other field of MORI's asks for resources that its own kernels use, and cannot be set."""

    __slots__ = ("gda_connection_type",)

    def __init__(self) -> None:
        self.gda_connection_type = GDA_CONNECTION_NONE
