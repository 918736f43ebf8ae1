"""The torch.distributed backend. It is built on `collectives`, and `_epd_backend` registers it."""
