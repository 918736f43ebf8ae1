"""The compiled ops that vLLM's engine calls for the tests' model, in plain torch.

The wheel's own are built for one release of torch and of CUDA. None of these waits for the GPU, so
a graph can capture them.
"""

from types import SimpleNamespace

import torch


def silu_and_mul(out, x, *_):
    gate, up = x.float().chunk(2, -1)
    out.copy_(torch.nn.functional.silu(gate) * up)


def topk_softmax(weights, choices, _token_indices, logits, renormalize, bias=None, is_padding=None):
    assert renormalize and bias is None
    best, experts = logits.float().topk(weights.shape[1])
    weights.copy_(best.softmax(-1))
    choices.copy_(experts)
    if is_padding is not None:
        choices.masked_fill_(is_padding[: len(choices), None].bool(), -1)


def moe_align_block_size(choices, experts, block, order, owners, total, expert_map, scatter):
    """Sorts the choices by expert into `order`, with each expert padded to whole blocks."""
    assert scatter is None
    choices = _local(choices, expert_map).flatten()
    is_for = choices[:, None] == torch.arange(experts, device=choices.device)
    sizes = (is_for.sum(0) + block - 1) // block * block
    ends = sizes.cumsum(0)
    places = ((is_for.cumsum(0) - 1 + ends - sizes) * is_for).sum(1)
    # The choices of no local expert go to a spare last place.
    with_spare = order.new_full([len(order) + 1], len(choices))
    numbers = torch.arange(len(choices), dtype=order.dtype, device=order.device)
    order.copy_(with_spare.scatter_(0, places.masked_fill(choices < 0, len(order)), numbers)[:-1])
    starts = torch.arange(len(owners), device=owners.device) * block
    owners.copy_(torch.where(starts < ends[-1], torch.searchsorted(ends, starts, right=True), -1))
    total.copy_(ends[-1:])


def moe_sum(rows, out, choices=None, expert_map=None):
    if choices is not None:
        rows = rows.masked_fill(_local(choices, expert_map)[..., None] < 0, 0)
    out.copy_(rows.float().sum(1))


def get_cuda_view_from_cpu_tensor(tensor):
    """Pinned memory has the same address on the GPU."""
    if not tensor.numel():
        return tensor.cuda()
    tensor = tensor.pin_memory()
    storage = tensor.untyped_storage()
    interface = {"shape": (len(storage),), "typestr": "|u1", "data": (storage.data_ptr(), False)}
    owner = SimpleNamespace(tensor=tensor, __cuda_array_interface__=interface | {"version": 2})
    view = torch.as_tensor(owner, device="cuda").view(tensor.dtype)
    return view.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _local(choices, expert_map):
    choices = choices.long()
    return choices if expert_map is None else torch.where(choices < 0, -1, expert_map[choices])


def install():
    silu_and_mul.default = silu_and_mul  # vLLM's fusion passes name this overload
    torch.ops._C.silu_and_mul = torch.ops._C.masked_moe_activation = silu_and_mul
    torch.ops._C.weak_ref_tensor = lambda tensor: tensor
    torch.ops._C.get_cuda_view_from_cpu_tensor = get_cuda_view_from_cpu_tensor
    for op in (topk_softmax, moe_align_block_size, moe_sum):
        setattr(torch.ops._moe_C, op.__name__, op)
