from epd.deep_ep import Buffer, Config

__all__ = ["Buffer", "Config"]
