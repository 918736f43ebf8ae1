"""V2's timeouts, and its settings for the network, which in epd are the daemon's."""

import functools
import logging
from typing import NamedTuple

from ..._base import checks
from ..._base.settings import check_timeout
from ..config import MAX_SETTING

_MAX_SERVICE_LEVEL = 15


class _Default(int):
    """A signature's default, which can be told from the same number when a caller passes that."""


SL_IDX, CPU_SECONDS, GPU_SECONDS = _Default(3), _Default(300), _Default(100)


@functools.lru_cache  # so it is said once
def _warn(name: str, value: float, reason: str) -> None:
    logging.getLogger("epd").warning("epd: %s=%s has no effect: %s", name, value, reason)


def call_seconds(cpu_seconds: float, gpu_seconds: float) -> float:
    """Returns how long a call waits for a peer, or 0 for the job's timeout.

    DeepEP's default of 100 s would end a job in which one rank writes a checkpoint for longer.
    """
    check_timeout(cpu_seconds, "num_cpu_timeout_secs")
    check_timeout(gpu_seconds, "num_gpu_timeout_secs")
    cpu, gpu = (0 if isinstance(each, _Default) else each for each in (cpu_seconds, gpu_seconds))
    if cpu and gpu and cpu < gpu:
        _warn("num_cpu_timeout_secs", cpu, "the host waits for num_gpu_timeout_secs, as kernels do")
    return gpu or cpu or 0


def warn_of_qps(name: str, count: int) -> None:
    if count > 1:
        _warn(name, count, "all SMs share the queue to a peer")


class Network(NamedTuple):
    """What a constructor was asked for. On one node it has no effect in DeepEP either."""

    service_level: int | None
    qps: int

    @classmethod
    def of(cls, sl_idx: int | None, num_allocated_qps: int) -> "Network":
        qps = checks.integer("num_allocated_qps", num_allocated_qps, 0, MAX_SETTING)
        if sl_idx is None or isinstance(sl_idx, _Default):
            return cls(None, qps)
        return cls(checks.integer("sl_idx", sl_idx, 0, _MAX_SERVICE_LEVEL), qps)

    def warn(self) -> None:
        if self.service_level is not None:
            _warn("sl_idx", self.service_level, "the daemon's service-level applies to all jobs")
        warn_of_qps("num_allocated_qps", self.qps)
