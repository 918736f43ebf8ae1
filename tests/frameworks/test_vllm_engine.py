"""vLLM's engine generates on each backend what it does without epd.

Two ranks are the engine on epd. The third is the reference, an engine that holds every expert. It
gets each context that the others met, so that a near tie of two tokens does not end the comparison.
"""

import contextlib
import os
import re

import pytest
import torch
import torch.distributed as dist

from frameworks.launcher import SECONDS
from frameworks.serving import tiny_model, vllm_ops, vllm_stand_ins
from support.rig import wait_until

pytestmark = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])

LOW_LATENCY = {"backend": "deepep_low_latency", "graphs": "FULL_DECODE_ONLY"}
V2 = {"backend": "deepep_v2", "graphs": "FULL_DECODE_ONLY"}
# Each is the options of an `Engine`. vLLM allows no graphs with V1's high throughput.
ENGINES = {
    "low_latency": LOW_LATENCY,
    "low_latency_prefill_graphs": LOW_LATENCY | {"graphs": "FULL"},
    "low_latency_dual_batch": LOW_LATENCY | {"dual": True},
    "high_throughput": {"backend": "deepep_high_throughput", "graphs": "NONE"},
    "v2": V2,
    "v2_prefill_graphs": V2 | {"graphs": "FULL"},
    "mori": {"backend": "mori", "graphs": "FULL_DECODE_ONLY"},
}
DISPATCHES = {
    "deepep_low_latency": "Buffer.low_latency_dispatch",
    "deepep_high_throughput": "Buffer.dispatch",
    "deepep_v2": "ElasticBuffer.dispatch",
    "mori": "EpDispatchCombineOp.dispatch",
}
# The prompts and the steps of an engine's two ranks. The second ends early, and then sends padding.
LOADS = [(6, 8), (4, 5)]
RUNS = ["intact0", "intact1", "erased0"]
# Logits reach 4, where BF16's values are 2^-5 apart.
TOLERANCE = 2 * 2**-5
VARIABLES = {
    "LOCAL_RANK": 0,
    "VLLM_ALLREDUCE_USE_SYMM_MEM": 0,
    "VLLM_DISABLE_PYNCCL": 1,
    "VLLM_ENABLE_V1_MULTIPROCESSING": 0,
    "VLLM_USE_DEEP_GEMM": 0,
    "VLLM_USE_FLASHINFER_SAMPLER": 0,
}


def start_engine(rank, folder, member, members, **options):
    """vLLM takes the default group as its world."""
    dist.destroy_process_group()
    store = f"file://{folder}/world-of-{members}"
    dist.init_process_group("gloo", store, rank=member, world_size=members)
    os.environ.update(RANK=str(member), WORLD_SIZE=str(members))
    vllm_ops.install()
    vllm_stand_ins.prepare_import(rank)
    from frameworks.serving.vllm_engine import Engine

    return Engine(folder / "model", ranks=members, **options)


def publish(path, result):
    torch.save(result, path.with_suffix(".part"))
    path.with_suffix(".part").rename(path)


def generate(rank, folder, options):
    member, dispatch, graphs = rank.rank, DISPATCHES[options["backend"]], options["graphs"]
    engine = start_engine(rank, folder, member, len(LOADS), **options)
    assert bool(engine.calls[f"captured {dispatch}"]) == (graphs != "NONE"), engine.calls
    assert bool(engine.calls["from a batch's thread"]) == ("dual" in options), engine.calls
    engine.calls.clear()

    count, steps = LOADS[member]
    torch.manual_seed(member)
    prompts = [torch.randint(tiny_model.VOCABULARY, [9 + 3 * n]).tolist() for n in range(count)]
    publish(folder / f"intact{member}", engine.generate(prompts, steps))
    replayed = {"NONE": 0, "FULL_DECODE_ONLY": steps - 1, "FULL": steps}[graphs]
    assert engine.calls["CUDAGraph.replay"] >= replayed, engine.calls
    assert engine.calls[dispatch] >= tiny_model.LAYERS * (steps - replayed), engine.calls
    assert bool(engine.calls[dispatch]) == (graphs != "FULL"), engine.calls

    # The control: the other rank's tokens meet this expert only through epd.
    if member == 1:
        engine.erase_first_expert()
    publish(folder / f"erased{member}", engine.generate(prompts, steps))
    rank.barrier()


def compare(rank, folder):
    engine = start_engine(rank, folder, 0, 1)
    engine.generate([[0] * 9] * 8, 1)  # so that Triton compiles while the others still start
    for run in RUNS:
        wait_until((folder / run).exists, run, SECONDS)
        contexts, logprobs = torch.load(folder / run)
        due = engine.generate(contexts, 1)[1].view_as(logprobs)
        torch.save((logprobs - due).abs().amax((0, 2)), folder / f"{run}.errors")
    assert not engine.calls


@pytest.mark.parametrize("engine", ENGINES)
def test_vllm_generates_as_it_does_without_epd(on_store, folder, engine):
    def work(rank):
        is_reference = rank.rank == len(LOADS)
        if is_reference:
            tiny_model.save(folder / "model")
        dist.barrier()
        if is_reference:
            compare(rank, folder)
        else:
            generate(rank, folder, ENGINES[engine])

    on_store(len(LOADS) + 1, work, using=["vllm", "serving"], ends_apart=True, **VARIABLES)
    *intact, erased = (torch.load(folder / f"{run}.errors") for run in RUNS)
    errors = torch.cat(intact)
    print(f"{engine}: at most {errors.max():.3f} off; the control {erased.max():.3f}")
    assert errors.max() <= TOLERANCE, intact
    # The first step is the prefill, and the others are decodes.
    assert erased[1:].max() > 4 * TOLERANCE, erased


def test_vllm_gives_no_tokens_after_a_graph_has_timed_out(on_store, folder):
    """vLLM asks for no faults by default, and a replay makes no call that could raise one."""

    def work(rank):
        if rank.rank == 0:
            tiny_model.save(folder / "model")
        dist.barrier()
        engine = start_engine(rank, folder, rank.rank, rank.world, **LOW_LATENCY)
        prompts = [[1] * 9] * 4
        engine.generate(prompts, 4)
        if rank.rank == 1:
            # Its GPU never does its part, while its host still agrees on each step with rank 0.
            torch.cuda.CUDAGraph.replay = lambda _: None
            with contextlib.suppress(RuntimeError):
                engine.generate(prompts, 2)
            rank.await_news("stopped")
            return
        engine.calls.clear()
        with pytest.raises(RuntimeError):
            engine.generate(prompts, 2)  # a prefill, and one decode in a graph
        rank.announce("stopped")
        assert engine.calls["CUDAGraph.replay"]
        log = (rank.folder / "0.log").read_text()
        assert re.search("rank 0 .* stops its stream.*rank 1", log)

    # The timeout also has to cover Triton's compiling, in which one rank can fall behind.
    on_store(2, work, using=["vllm", "serving"], ends_apart=True, EPD_TIMEOUT=30, **VARIABLES)
