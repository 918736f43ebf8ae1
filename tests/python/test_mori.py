"""MORI's two ops, under the names that the servers import, beside plain torch."""

import dataclasses
import gc
import os
import weakref

import mori
import pytest
import torch
import torch.distributed as dist
from mori.cco import GDA_CONNECTION_NONE, CCODevCommRequirements, Communicator, UniqueId
from mori.ops import EpDispatchCombineKernelType as KernelType
from mori.ops import dispatch_combine_v2 as second
from torch.fx.experimental.proxy_tensor import make_fx

import epd
from epd._bootstrap.handshake import Handshake
from epd.mori._sizes import choose_mode
from epd.mori.cco.communicator import transport_of
from python.ranks import epd_log
from python.reference import Scene, assert_same
from support.rig import HANG_SECONDS

CAP, HIDDEN, LOCAL, TOPK = 16, 256, 4, 3
MODES = ("low_latency", "high_throughput")
MIB = 1 << 20


def shape_of(rank):
    return {
        "rank": rank.rank,
        "world_size": rank.world,
        "hidden_dim": HIDDEN,
        "max_num_inp_token_per_rank": CAP,
        "num_experts_per_rank": LOCAL,
        "num_experts_per_token": TOPK,
    }


def first_config(rank, **fields):
    usual = {"scale_dim": 0, "scale_type_size": 0, "max_token_type_size": 2, "block_num": 2}
    return mori.ops.EpDispatchCombineConfig(torch.bfloat16, **shape_of(rank) | usual | fields)


def first_op(rank, mode="auto", **fields):
    os.environ["EPD_MORI_MODE"] = mode
    mori.shmem.shmem_torch_process_group_init(rank.group.group_name)
    return mori.ops.EpDispatchCombineOp(first_config(rank, **fields))


def communicator(rank):
    ids = [Communicator.get_unique_id() if rank.rank == 0 else None]
    dist.broadcast_object_list(ids)
    return Communicator.init(rank.world, rank.rank, ids[0], per_rank_vmm=4 << 30)


def second_op(rank, mode="auto", comm=None, **fields):
    os.environ["EPD_MORI_MODE"] = mode
    blocks = {"dispatch_block_num": 2, "combine_block_num": 3}
    cfg = second.EpDispatchCombineConfig(**shape_of(rank) | blocks | fields)
    return second.EpDispatchCombineOp(cfg, comm or communicator(rank))


def inputs_of(scene):
    """As dispatch takes them."""
    x, indices, weights = scene.inputs()
    return x, weights, None, indices.int()


def check_received(scene, results, rows=None):
    x, weights, _, indices, count = results[:5]
    due = scene.gathered(scene.xs)
    assert_same(count, torch.tensor([len(due)], dtype=torch.int32))
    assert len(x) == len(weights) == len(indices) == (rows or scene.world * CAP)
    assert_same(x[: len(due)], due)
    assert_same(weights[: len(due)], scene.gathered(scene.weights))
    assert_same(indices[: len(due)], scene.gathered(scene.choices).int())


def first_round(op, scene, nodes=None, splits=False):
    inputs = inputs_of(scene)
    results = (op.dispatch_send if splits else op.dispatch)(*inputs)
    if splits:
        op.dispatch_recv(call_local_expert_count=True)
    check_received(scene, results, op.max_num_tokens_to_recv())
    assert op.local_expert_count.tolist() == scene.expert_counts()
    combine = op.combine_send if splits else op.combine
    sums, weights = combine(scene.scaled_by_rank(results[0]), None, inputs[3])
    if splits:
        op.combine_recv()
    assert weights is None and sums.shape == (CAP, HIDDEN)
    assert_same(sums[: len(inputs[0])], scene.unweighted_sum(nodes=nodes))


def second_round(op, scene, nodes=None, in_view=False):
    *results, routing = op.dispatch(*inputs_of(scene), return_routing=True)
    check_received(scene, results, op.cfg.effective_max_recv)
    assert op.local_expert_count().tolist() == scene.expert_counts()
    rows = scene.scaled_by_rank(results[0][: int(results[4])])
    if in_view:
        rows = op.combine_in_view()[: len(rows)].copy_(rows)
    sums, weights = op.combine(rows, routing=routing)
    assert weights is None
    assert_same(sums, scene.unweighted_sum(nodes=nodes))


def check_both_ops(rank, nodes=None):
    comm = communicator(rank)
    node_size = len(nodes[0]) if nodes else rank.world
    assert Handshake(transport_of(comm), HANG_SECONDS).node_sizes() == (node_size,)
    token_counts = None, [0, *[CAP] * (rank.world - 1)], [0] * rank.world
    scenes = [Scene(rank, seed, tokens=each) for seed, each in enumerate(token_counts)]
    for mode in MODES:
        op = first_op(rank, mode, kernel_type=KernelType.AsyncLL)
        for scene in scenes:
            first_round(op, scene, nodes)
            first_round(op, scene, nodes, splits=True)
        with second_op(rank, mode, comm) as op:
            for in_view in (False, True):
                for scene in scenes:
                    second_round(op, scene, nodes, in_view)
            second_round(op, scenes[0], nodes, in_view=rank.rank == 0)
            comm.barrier()


def test_both_ops_match_plain_torch_on_one_node(on_store):
    # Only where a failure stops the stream do peers read the view in place.
    on_store(3, check_both_ops, EPD_ON_FAULT="stop")


def test_both_ops_match_plain_torch_on_two_nodes(on_store):
    def work(rank):
        nodes, op = [[0, 1], [2, 3]], first_op(rank, "high_throughput")
        queues = [(q["rank"], q["peer"]) for q in on_store.daemon.ask("queues")]
        assert sorted(queues) == [(0, 2), (1, 3), (2, 0), (3, 1)]
        rank.barrier()
        del op
        check_both_ops(rank, nodes)

    on_store(4, work, nodes="aabb")


def bytes_of(scene, seed, width):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randint(256, (count, width), generator=generator, dtype=torch.uint8)
        for count in scene.tokens
    ]


def check_quantised_dispatch(rank, op, dtype, width, scale_dtype, scale_bytes):
    scene = Scene(rank)
    xs, scales = bytes_of(scene, 1, width), bytes_of(scene, 2, scale_bytes)
    _, weights, _, indices = inputs_of(scene)
    x, own_scales = rank.put(xs[rank.rank], scales[rank.rank])
    rows, _, got, _, count, routing = op.dispatch(
        x.view(dtype), weights, own_scales.view(scale_dtype), indices, return_routing=True
    )
    is_second = isinstance(op, second.EpDispatchCombineOp)
    assert (rows.dtype, got.dtype) == (dtype, torch.int32 if is_second else scale_dtype)
    assert got.shape[1] == -(-scale_bytes // got.itemsize)
    assert_same(rows.view(torch.uint8)[: int(count)], scene.gathered(xs))
    assert_same(got.view(torch.uint8)[: int(count), :scale_bytes], scene.gathered(scales))
    outputs = rank.put(scene.scaled_by_rank(scene.gathered(scene.xs)))
    sums, _ = op.combine(outputs, None, indices, routing=routing)
    assert_same(sums[: len(x)], scene.unweighted_sum())


def test_quantised_rows_and_their_scales_arrive_as_they_are(on_store):
    def work(rank):
        fp8, fp4, e8m0 = torch.float8_e4m3fnuz, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
        for mode in MODES:
            for dtype, width, scale_dtype, count in (
                (fp8, HIDDEN, torch.float32, 1),
                (fp4, HIDDEN // 2, e8m0, 7),  # which do not fill whole words
            ):
                scales = {"scale_dim": count, "scale_type_size": scale_dtype.itemsize}
                types = {"dispatch_data_type": dtype, "combine_data_type": torch.bfloat16}
                ops = first_op(rank, mode, **scales), second_op(rank, mode, **scales, **types)
                for op in ops:
                    size = count * scale_dtype.itemsize
                    check_quantised_dispatch(rank, op, dtype, width, scale_dtype, size)
                first_round(ops[0], Scene(rank))  # as vLLM does if its experts quantise

    on_store(2, work)


def check_quant_types(rank):
    scene = Scene(rank)
    inputs, exact = inputs_of(scene), scene.unweighted_sum().float()

    def sums_of(op):
        rows, *_, routing = op.dispatch(*inputs, return_routing=True)
        if hasattr(op, "combine_in_view"):  # SGLang uses it with any quant_type
            rows = op.combine_in_view().copy_(rows)
        sums, _ = op.combine(rows.mul_(2**rank.rank), None, inputs[3], routing=routing)
        return sums[: len(exact)].cpu()

    # Values are far below 448, so both FP8 formats are a plain cast. Powers of two commute with
    # that, except for the smallest values.
    x, in_rank = scene.xs[rank.rank], scene.token_in_rank(rank.rank)
    fp8 = sum(
        (x * 2**owner).to(torch.float8_e4m3fn).float() * in_rank[:, [owner]]
        for owner in range(rank.world)
    )
    assert torch.equal(sums_of(first_op(rank, quant_type="fp8_direct_cast")), fp8.bfloat16())
    assert torch.equal(sums_of(second_op(rank, quant_type="fp8_blockwise")), fp8.bfloat16())
    error = sums_of(first_op(rank, quant_type="fp4_blockwise")) - exact
    assert 0.05 < error.norm() / exact.norm() < 0.2

    log = epd_log()
    op = first_op(rank, "high_throughput", quant_type="fp4_blockwise")
    assert torch.equal(sums_of(op).float(), exact)
    assert rank.rank or "send a combine's rows exactly" in log.get_nowait()


def check_routings(rank, op):
    """Two are alive at once, and the first is replayed after the second."""
    scenes = Scene(rank, 1), Scene(rank, 2, tokens=[7, 2])
    kept = []
    for scene in scenes:
        rows, *_, routing = op.dispatch(*inputs_of(scene), return_routing=True)
        kept.append((scene, scene.scaled_by_rank(rows), routing))
    check_received(scenes[0], op.dispatch(*inputs_of(scenes[0]), routing=kept[0][2]))
    for scene, rows, routing in kept:
        assert routing.total_recv_token_num.item() == len(scene.gathered(scene.xs))
        sums, _ = op.combine(rows, None, inputs_of(scene)[3], routing=routing)
        assert_same(sums[: scene.tokens[rank.rank]], scene.unweighted_sum())


def check_interleaved_ops(rank, ops):
    """As SGLang's two micro-batches. Rank 1 receives in the other order."""
    scenes = Scene(rank, 3), Scene(rank, 4)
    inputs = [inputs_of(scene) for scene in scenes]
    order = (1, 0) if rank.rank else (0, 1)
    results = [op.dispatch_send(*each) for op, each in zip(ops, inputs, strict=True)]
    sums = {}
    for i in order:
        ops[i].dispatch_recv()
        check_received(scenes[i], results[i])
        rows = scenes[i].scaled_by_rank(results[i][0])
        sums[i], _ = ops[i].combine_send(rows, None, inputs[i][3])
    for i in order:
        ops[i].combine_recv()
        assert_same(sums[i][: len(inputs[i][0])], scenes[i].unweighted_sum())


def test_quant_types_routings_and_other_options(on_store):
    def work(rank):
        check_quant_types(rank)
        check_interleaved_ops(rank, [first_op(rank), first_op(rank)])
        # SGLang asks for up to 256 blocks, for which a buffer of this cap is not sized.
        if rank.device.type == "cpu":  # ranks that share a GPU must leave each other SMs
            first_round(first_op(rank, "high_throughput", block_num=256), Scene(rank))
        repeating = Scene(rank)  # as vLLM's padding tokens do
        for choices in repeating.choices:
            choices[:, 1] = choices[:, 0]
        for mode in MODES:
            with torch.inference_mode():
                op = second_op(rank, mode)
                second_round(op, Scene(rank), in_view=True)
            second_round(op, Scene(rank), in_view=True)
            check_routings(rank, op)
            rows, *_, routing = results = op.dispatch(*inputs_of(repeating), return_routing=True)
            check_received(repeating, results)
            named = repeating.gathered(repeating.choices)[..., None] - rank.rank * LOCAL
            named = named == torch.arange(LOCAL)
            counts = named.any(1).sum(0) if mode == "low_latency" else named.sum((0, 1))
            assert op.local_expert_count().tolist() == counts.tolist()
            sums, _ = op.combine(repeating.scaled_by_rank(rows), routing=routing)
            assert_same(sums, repeating.unweighted_sum())

            op = first_op(rank, mode, max_total_recv_tokens=13, max_token_type_size=4)
            assert (op.max_num_tokens_to_recv(), op.max_num_tokens_to_send()) == (14, 2 * CAP)
            scene = Scene(rank)
            first_round(op, scene)
            x, _, _, indices = inputs_of(scene)
            for dtype in (torch.float32, torch.float16):
                rows, weights, *_ = op.dispatch(x.to(dtype), None, None, indices)
                sums, _ = op.combine(rows, None, indices)
                copies = scene.token_in_rank(rank.rank).sum(1, keepdim=True)
                assert weights is None
                assert torch.equal(sums[: len(x)].cpu(), x.cpu().to(dtype) * copies)

    on_store(2, work)


def refuses(error, text, call, *arguments, **keywords):
    with pytest.raises(error, match=text):
        call(*arguments, **keywords)


def check_bad_configs(rank):
    config = first_config(rank)
    refuses(RuntimeError, "shmem_torch_process_group_init", mori.ops.EpDispatchCombineOp, config)
    refuses(RuntimeError, "nobody", mori.shmem.shmem_torch_process_group_init, "nobody")
    comm = communicator(rank)
    for make in (first_op, lambda *given, **fields: second_op(*given, comm=comm, **fields)):
        refuses(ValueError, "EPD_MORI_MODE is 'fast'", make, rank, '"Fast" # a keyword')
        refuses(ValueError, "is rank . of 2", make, rank, world_size=3)
        refuses(ValueError, "scale_type_size is 3", make, rank, scale_dim=1, scale_type_size=3)
        for name, value in {
            "hidden_dim": 100,
            "quant_type": "int8",
            "num_experts_per_rank": 2048,
            "num_experts_per_token": 33,
            "max_num_inp_token_per_rank": 0,
            "max_total_recv_tokens": -1,
            "gpu_per_node": 0,
            "num_qp_per_pe": -2,
        }.items():
            refuses(ValueError, f"{name} is '?{value}", make, rank, **{name: value})
    refuses(TypeError, "kernel_type", first_op, rank, kernel_type="AsyncLL")
    refuses(NotImplementedError, "use_external", first_op, rank, use_external_inp_buf=False)
    refuses(NotImplementedError, "enable_std_moe", second_op, rank, enable_std_moe=True)
    refuses(ValueError, "combine's data type", second_op, rank, data_type=torch.float8_e4m3fn)
    refuses(TypeError, "Communicator.init", second_op, rank, comm=rank.group)
    comm.destroy()
    refuses(RuntimeError, "destroyed", second_op, rank, comm=comm)


def check_bad_calls(rank, op, other):
    x, weights, _, indices = inputs = inputs_of(Scene(rank))
    many = [each.repeat(CAP, 1) for each in (x, weights, indices)]
    for error, text, *arguments in (
        (TypeError, "input is of type list", [], weights, None, indices),
        (ValueError, "input has shape", x[0], weights, None, indices),
        (ValueError, "input has (rows of 1024|512 col)", x.repeat(1, 2), weights, None, indices),
        (ValueError, "input has strides", x.T.contiguous().T, weights, None, indices),
        (ValueError, "at most max_num_inp_token_per_rank", many[0], many[1], None, many[2]),
        (TypeError, "indices has dtype torch.int64", x, weights, None, indices.long()),
        (ValueError, "indices has", x, weights, None, indices[:, :2].contiguous()),
        (TypeError, "weights has dtype", x, weights.half(), None, indices),
        (ValueError, "scale_dim, 0", x, weights, weights, indices),
    ):
        refuses(error, text, op.dispatch, *arguments)
    refuses(ValueError, "no routing", op.combine, x, None, indices, routing=None)
    rows, *_, routing = op.dispatch(*inputs, return_routing=True)
    foreign = other.dispatch(*inputs, return_routing=True)[-1]
    refuses(ValueError, "another op's", op.combine, rows, None, indices, routing=foreign)
    refuses(NotImplementedError, "weights", op.combine, rows, weights, indices, routing=routing)
    refuses(TypeError, "input has dtype", op.combine, rows.int(), None, indices, routing=routing)
    refuses(ValueError, "both", op.dispatch, *inputs, routing=routing, return_routing=True)
    fewer = x[1:], weights[1:], None, indices[1:]
    refuses(ValueError, "the routing's", op.dispatch, *fewer, routing=routing)


def test_bad_input_is_refused_by_name_and_the_op_goes_on(on_store):
    def work(rank):
        check_bad_configs(rank)
        scene = Scene(rank)
        inputs = inputs_of(scene)
        for mode in MODES:
            first, other = first_op(rank, mode), second_op(rank, mode)
            check_bad_calls(rank, first, other)
            refuses(ValueError, "block_num is -7", first.dispatch, *inputs, block_num=-7)
            refuses(RuntimeError, "no combine_send", first.combine_recv)
            rows, _, _, received, _ = first.dispatch_send(*inputs)
            if mode == "low_latency":
                refuses(RuntimeError, "dispatch_recv first", first.dispatch, *inputs)
                refuses(RuntimeError, "dispatch_recv first", first.combine, rows, None, inputs[3])
            first.dispatch_recv()
            refuses(RuntimeError, "no dispatch_send", first.dispatch_recv)
            refuses(ValueError, "that dispatch was given", first.combine, rows, None, received)
            first_round(first, scene)

            check_bad_calls(rank, other, first_op(rank, mode))
            refuses(TypeError, "the config's", other.dispatch, inputs[0].half(), *inputs[1:])
            second_round(other, scene, in_view=True)
            view = other.combine_in_view()
            rank.barrier()
            other.close()
            other.close()
            assert view.fill_(1).all()  # its memory lasts as long as it does
            refuses(epd.Error, "closed", other.dispatch, *inputs)
            refuses(epd.Error, "closed", other.combine_in_view)

    on_store(2, work)


def test_a_bad_expert_and_too_many_rows_are_faults(on_store):
    def work(rank):
        x, weights, _, indices = inputs_of(Scene(rank))
        for mode in MODES:
            for choice, text in ((99, "expert 99"), (0, "rows")):
                op = second_op(rank, mode, max_total_recv_tokens=2)
                with pytest.raises(epd.ArgumentError, match=text):
                    op.dispatch(x, weights, None, torch.full_like(indices, choice))
                    op.close()

    on_store(1, work, EPD_ON_FAULT="continue")


def test_a_communicator_meets_by_its_id_and_a_dropped_op_leaves(on_store):
    def work(rank):
        same_id = UniqueId.from_bytes(b"1" * 128)
        for _ in range(2):
            with Communicator.init(rank.world, rank.rank, same_id) as comm:
                requirements = CCODevCommRequirements()
                requirements.gda_connection_type = GDA_CONNECTION_NONE
                assert comm.create_dev_comm(requirements).lsa_size == rank.world
                op = second_op(rank, comm=comm)
            second_round(op, Scene(rank), in_view=True)
            rank.barrier()
        job_handle, dropped = op._exchange._buffer.job_handle, weakref.ref(op)
        gc.disable()
        del op
        assert dropped() is None and not job_handle.pointer

        os.environ["EPD_TIMEOUT"] = "0.1"
        with pytest.raises(epd.DeadlineError, match=f"rank {1 - rank.rank} has not come"):
            Communicator.init(rank.world, rank.rank, Communicator.get_unique_id())

    on_store(2, work)


@pytest.mark.parametrize(
    ("world", "cap", "kernel_type", "is_low_latency", "most_mib"),
    [
        (8, 128, "IntraNode", True, 96),
        (8, 2048, "IntraNode", True, 512),
        (16, 2048, "InterNodeV1", False, 384),
        (8, 8192, "IntraNode", False, 384),
        (64, 8192, "InterNodeV1", False, 512),
        (64, 256, "InterNodeV1LL", True, 512),
        (8, 4096, "AsyncLL", True, 1024),
    ],
)
def test_the_config_chooses_the_mode(world, cap, kernel_type, is_low_latency, most_mib):
    config = mori.ops.EpDispatchCombineConfig(torch.bfloat16, 0, world, 7168, 0, 0, 2, cap, 4, 8)
    config = dataclasses.replace(config, kernel_type=KernelType[kernel_type])
    chosen, size = choose_mode(mori.ops.dispatch_combine._options_of(config), (8,))
    assert chosen == is_low_latency and size <= most_mib * MIB


def test_each_call_is_one_graph_break_and_nothing_recompiles(on_store):
    def work(rank):
        first, other = first_op(rank), second_op(rank)
        graphs = []

        def backend(graph, _):
            graphs.append([node.target for node in graph.graph.nodes if node.op == "call_method"])
            return graph

        @torch.compile(backend=backend)
        def layer(x, weights, _, indices):
            rows = first.dispatch(x.neg(), weights, None, indices)[0]
            x = first.combine(rows.neg(), None, indices)[0][: len(x)]
            results = other.dispatch(x.neg(), weights, None, indices, return_routing=True)
            return other.combine(results[0].neg(), routing=results[5])[0].clone()

        for seed in range(3):
            scene = Scene(rank, seed)
            assert torch.equal(layer(*inputs_of(scene)).cpu(), scene.unweighted_sum())
            assert graphs == [["neg"]] * 4 + [["clone"]]
        x, *rest = inputs_of(scene)
        for call in (first.dispatch, first.dispatch_send, other.dispatch):
            refuses(NotImplementedError, "make_fx", make_fx(lambda x: call(x, *rest)), x)  # noqa: B023

    on_store(1, work)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_graphs_replay_and_calls_change_streams(on_store):
    def check(rank, layer):
        scenes = [Scene(rank, seed) for seed in range(4)]
        inputs, side, graph = inputs_of(scenes[0]), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        rank.barrier()
        with torch.cuda.graph(graph):  # with no call before it
            sums = layer(scenes[0], inputs, side)
        for scene in scenes:
            for target, source in zip(inputs, inputs_of(scene), strict=True):
                if target is not None:
                    target.copy_(source)
            graph.replay()
            assert_same(sums, scene.unweighted_sum())
            between = Scene(rank, 9, tokens=[CAP, 1])
            assert_same(layer(between, inputs_of(between), side), between.unweighted_sum())

    def work(rank):
        def split_layer(scene, inputs, _):
            rows = first.dispatch_send(*inputs)[0]
            first.dispatch_recv()
            sums, _ = first.combine_send(scene.scaled_by_rank(rows), None, inputs[3])
            first.combine_recv()
            return sums[: len(inputs[0])]

        def layer_on_two_streams(scene, inputs, side):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                rows, *_, routing = other.dispatch(*inputs, return_routing=True)
            torch.cuda.current_stream().wait_stream(side)
            view = torch.mul(rows, 2**rank.rank, out=other.combine_in_view())
            return other.combine(view, routing=routing)[0]

        for mode in MODES:
            first, other = first_op(rank, mode), second_op(rank, mode)
            check(rank, split_layer)
            check(rank, layer_on_two_streams)
            rank.barrier()

    on_store(2, work)
