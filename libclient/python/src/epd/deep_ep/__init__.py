"""DeepEP's V1 API on epd. docs/deep-ep.md says where the two differ."""

import torch

from . import utils
from .buffer import Buffer
from .config import Config
from .utils import EventHandle, EventOverlap

__version__ = "2.1.0"  # the release of DeepEP whose API this follows
topk_idx_t = torch.int64

__all__ = ["Buffer", "Config", "EventHandle", "EventOverlap", "topk_idx_t", "utils"]
