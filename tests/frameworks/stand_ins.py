"""What lets a framework that names CUDA outright run on a CPU. Only ranks call these."""

import torch


class Inert:
    """A stream or an event. The CPU does each operation as it is called, so nothing can wait."""

    def __init__(self, *_, **__):
        pass

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Inert

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def cuda_means_cpu():
    """Call it once the framework is imported. `torch.cuda.is_available` stays false."""
    for name in ("Stream", "Event", "current_stream", "stream", "set_stream", "synchronize"):
        setattr(torch.cuda, name, Inert)
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    torch.Tensor.record_stream = Inert
