"""A MoE layer whose expert e multiplies by e + 1, so that its output is known with no exchange.

The servers' tests give it their dispatchers, each as a function from a `Batch` to the output.
"""

import itertools

import torch

APIS = ["deep_ep", "deep_ep_v2", "mori"]
HIDDEN = 2048  # the least that vLLM's low-latency backend takes
LOCAL_EXPERTS = 4
TOP_K = 3
# Each is the tokens of the two ranks in one step.
DECODE_STEPS = [(7, 5), (3, 0), (128, 127), (1, 1)]
PREFILL_STEPS = [(300, 41), (0, 200)]
GRAPH_STEPS = [(32, 32), (8, 8), (1, 1)]
# A row is rounded to BF16 as it leaves its expert, and so is the sum, whose terms have one sign.
ROUNDING = 2**-8 + 2**-15
TWO_ROUNDINGS = 2 * ROUNDING

_seeds = itertools.count()


class Batch:
    """One rank's tokens in a step. Their values are exact in every format, down to FP4."""

    def __init__(self, rank, counts, *, is_prefill=False, top_k=TOP_K, experts=None):
        """Tokens choose among the first `experts`. The last of several tokens is padding."""
        self.counts, self.is_prefill = counts, is_prefill
        tokens = counts[rank.rank]
        seeded = {"generator": torch.Generator().manual_seed(next(_seeds) * rank.world + rank.rank)}
        levels = torch.tensor([-4, -2, -1, 0, 1, 2, 4])
        values = levels[torch.randint(len(levels), (tokens, HIDDEN // 128, 128), **seeded)]
        scales = 2.0 ** torch.randint(-2, 3, (tokens, HIDDEN // 128, 1), **seeded)
        scores = torch.rand(tokens, experts or LOCAL_EXPERTS * rank.world, **seeded)
        weights, choices = scores.topk(top_k)
        if tokens > 1:
            weights[-1], choices[-1] = 0, -1
        self.x, self.choices, self.weights = rank.put(
            (values * scales).flatten(1).bfloat16(), choices, weights
        )

    def refill(self, other):
        for name in ("x", "choices", "weights"):
            getattr(self, name).copy_(getattr(other, name))

    def check(self, y, tolerance=TWO_ROUNDINGS):
        due = self.x.float() * ((self.choices + 1) * self.weights).sum(1, keepdim=True)
        assert y.dtype == torch.bfloat16
        torch.testing.assert_close(y.float(), due, rtol=tolerance, atol=0)


def experts_by_token(rank, rows, choices, weights):
    """The weighted sum over this rank's experts. `choices` number the experts of all ranks."""
    factors = torch.where(choices // LOCAL_EXPERTS == rank.rank, (choices + 1) * weights, 0)
    return (rows * factors.sum(1, keepdim=True)).bfloat16()


def experts_by_slab(rank, rows):
    """`rows` are [experts, slots, hidden]. The combine applies the weights."""
    factors = torch.arange(1, LOCAL_EXPERTS + 1, device=rows.device) + rank.rank * LOCAL_EXPERTS
    return (rows * factors[:, None, None]).bfloat16().contiguous()


def globalise(rank, choices):
    return torch.where(choices < 0, -1, choices + rank.rank * LOCAL_EXPERTS)


def check_steps(rank, layer, *, prefills=True, tolerance=TWO_ROUNDINGS, top_k=TOP_K):
    """Prefills alternate with decodes. At the end, rank 1's experts get nothing."""
    decodes = [Batch(rank, counts, top_k=top_k) for counts in DECODE_STEPS]
    batches = decodes[:2]
    if prefills:
        first, second = (Batch(rank, each, is_prefill=True, top_k=top_k) for each in PREFILL_STEPS)
        batches = [first, *batches, second]
    batches += decodes[2:]
    if top_k <= LOCAL_EXPERTS:
        batches += [
            Batch(rank, (9, 6), is_prefill=is_prefill, top_k=top_k, experts=LOCAL_EXPERTS)
            for is_prefill in {False, prefills}
        ]
    for batch in batches:
        batch.check(layer(batch), tolerance)


def check_graphs(
    rank, layer, *, prefills=True, tolerance=TWO_ROUNDINGS, before_replay=lambda: None
):
    """As in a server, the graphs share a pool, and eager steps come between their replays."""
    pool, captured = torch.cuda.graph_pool_handle(), []
    for counts in GRAPH_STEPS:
        batch, graph = Batch(rank, counts), torch.cuda.CUDAGraph()
        batch.check(layer(batch), tolerance)
        with torch.cuda.graph(graph, pool=pool):
            captured.append((graph, batch, layer(batch)))
    for graph, batch, y in 2 * captured:
        eager = Batch(rank, (PREFILL_STEPS if prefills else DECODE_STEPS)[0], is_prefill=prefills)
        eager.check(layer(eager), tolerance)
        for _ in range(2):
            batch.refill(Batch(rank, batch.counts))
            before_replay()
            graph.replay()
            batch.check(y, tolerance)


def run_cases(rank, cases):
    """The cases share a launch of ranks, since a server is slow to import."""
    for name, case in cases:
        print(f"rank {rank.rank} starts {name}")
        with torch.inference_mode():
            case()
        rank.barrier()
