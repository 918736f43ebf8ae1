"""Runs both ops with the Python files of a real MORI, whose compiled parts need ROCm.

Mocks stand for those parts, and show which calls still reach them.
"""

import sys
from unittest.mock import MagicMock

import torch
import torch.distributed as dist

compiled, compiled_cco = MagicMock(), MagicMock(DevCommRequirements=object)
compiled.shmem_get_unique_id.return_value = b"heap"
compiled_cco.UniqueId.create().tobytes.return_value = b"id"
compiled_cco.UniqueId.frombytes = lambda data: MagicMock(tobytes=lambda: data)
sys.modules["mori.cpp"], sys.modules["mori.cco.cco"] = compiled, compiled_cco
for name in ("mori._rocm_bootstrap", "mori.jit.hip_driver", "mori.jit.core", "mori.jit.v2"):
    sys.modules[name] = MagicMock()
sys.modules["mori.jit.hip_driver"]._get_hip_lib().hipGetDevice.return_value = 0


def check_round(op):
    x, indices = torch.full((1, 8), 3.0).bfloat16(), torch.tensor([[0, 1]], dtype=torch.int32)
    rows, *_, routing = op.dispatch(x, None, None, indices, return_routing=True)
    assert torch.equal(op.combine(rows, None, indices, routing=routing)[0], 2 * x)


def main():
    import mori.io

    assert "epd" not in sys.modules and mori.io.IOEngine.__module__ == "mori.io.engine"
    dist.init_process_group("gloo")
    rank = dist.get_rank()

    torch._C._distributed_c10d._register_process_group("mori", dist.group.WORLD)
    mori.shmem.shmem_torch_process_group_init("mori")
    assert compiled.shmem_init_attr.call_args.args[1:] == (rank, 2, b"heap")
    assert mori.shmem.shmem_malloc(8) is compiled.shmem_malloc.return_value
    config = mori.ops.EpDispatchCombineConfig(torch.bfloat16, rank, 2, 8, 0, 0, 2, 1, 1, 2)
    first = mori.ops.EpDispatchCombineOp(config)
    check_round(first)

    from mori.cco import Communicator
    from mori.ops.dispatch_combine_v2 import EpDispatchCombineConfig, EpDispatchCombineOp

    ids = [Communicator.get_unique_id() if rank == 0 else None]
    dist.broadcast_object_list(ids)
    comm = Communicator.init(2, rank, ids[0], per_rank_vmm=1 << 32)
    assert compiled_cco.comm_create.call_args.args[1:] == (2, rank, 1 << 32)
    assert comm.alloc_mem(8).ptr is compiled_cco.mem_alloc.return_value
    second = EpDispatchCombineOp(EpDispatchCombineConfig(rank, 2, 8, 1, 1, 2), comm)
    check_round(second)

    # As AITER's fused MoE imports them.
    from mori.ops.dispatch_combine_v2 import ep_plans, hip_backend
    from mori.ops.dispatch_combine_v2.hip_tuning_configs import lookup

    assert hip_backend.cb is ep_plans and lookup.__module__.startswith("mori.")
    assert mori.ops.dispatch_combine_v2.EpDispatchCombineOp is type(second)
    dist.barrier()


main()
