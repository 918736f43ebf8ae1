"""epd.deep_ep, under the name that frameworks import."""

from epd.deep_ep import Buffer, Config, EventHandle, EventOverlap, topk_idx_t

from . import buffer, utils

__all__ = ["Buffer", "Config", "EventHandle", "EventOverlap", "buffer", "topk_idx_t", "utils"]
