"""What DeepEP V2's calls must give, in plain torch on the CPU, and a checked round of them."""

import collections

import torch
from deep_ep import ElasticBuffer

from python.reference import Scene, assert_same, random

HIDDEN = 64
SMALL_CAP, LARGE_CAP = 16, 300
# Dispatch's arguments that choose the kernels, and whether the host waits.
MODES = {
    "low latency": {"num_max_tokens_per_rank": SMALL_CAP, "do_cpu_sync": False},
    "high throughput": {"num_max_tokens_per_rank": LARGE_CAP, "do_cpu_sync": False},
    "with the sync": {"num_max_tokens_per_rank": SMALL_CAP},
}
ASYNC = {"async_with_compute_stream": True}


def scene_of(rank, seed=0, **shape):
    return Scene(rank, seed, **{"hidden": HIDDEN, "topk": 5} | shape)


def make_buffer(rank, kind=ElasticBuffer, **options):
    shape = {"num_max_tokens_per_rank": LARGE_CAP, "hidden": HIDDEN, "num_topk": 8}
    return kind(rank.group, **shape | options)


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def take(tensor, rows):
    """Works for types that torch cannot index, too."""
    as_integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(as_integers[tensor.itemsize]).cpu()[rows].view(tensor.dtype)


def finished(results):
    """A call's results without its event, once the current stream has waited for that."""
    *values, event = results
    if event.event is not None:
        event.current_stream_wait()
    return values


def merged(terms, group_of):
    """Terms are (slot, rank, row). Those of one group are summed by rising slot, and rounded."""
    groups = collections.defaultdict(list)
    for term in sorted(terms, key=lambda term: term[0]):
        groups[group_of(term[1])].append(term)
    return [
        (*group[-1][:2], sum(row.float() for *_, row in group).bfloat16())
        for group in groups.values()
    ]


class Step:
    """One dispatch of a Scene, and its combine. `nodes` has a letter for each rank."""

    def __init__(self, rank, scene, mode, expands=False, alignment=1, nodes=None):
        self.put, self.scene, self.expands, self.alignment = rank.put, scene, expands, alignment
        self.nodes = nodes or "a" * scene.world
        self.cap, self.syncs = MODES[mode]["num_max_tokens_per_rank"], mode == "with the sync"
        self.options = MODES[mode] | {
            "num_experts": scene.experts,
            "expert_alignment": alignment,
            "do_expand": expands,
        }
        # Of each token that comes here: its source, its number, and its choices as local experts.
        self.arrivals = [
            (source, token, local)
            for source, choices in enumerate(scene.choices)
            for token, experts in enumerate(choices.tolist())
            if max(local := [self.local_of(expert) for expert in experts]) >= 0
        ]
        self.counts = [
            sum(expert in local for *_, local in self.arrivals) for expert in range(scene.local)
        ]
        self.aligned = [self.up(count) for count in self.counts]
        self.starts = [sum(self.aligned[:expert]) for expert in range(scene.local)]
        # By row: the source, the token, and the choice if expanded.
        self.origins, filled = {}, list(self.starts)
        for number, (source, token, local) in enumerate(self.arrivals):
            for k, expert in enumerate(local if expands else ()):
                if expert >= 0:
                    self.origins[filled[expert]] = source, token, k
                    filled[expert] += 1
            if not expands:
                self.origins[number] = source, token, None
        self.used = list(self.origins)
        self.received = len(self.arrivals) if self.syncs else scene.world * self.cap
        most = self.received * min(scene.topk, scene.local) + (alignment - 1) * scene.local
        self.expanded = sum(self.aligned) if self.syncs else self.up(most)
        self.rows = self.expanded if expands else self.received

    def up(self, count):
        return count + -count % self.alignment

    def local_of(self, expert):
        local = expert - self.scene.rank * self.scene.local
        return local if expert >= 0 and 0 <= local < self.scene.local else -1

    def due(self, by_source, by_choice=False):
        """The used rows, given a tensor [tokens, ...] of each source."""
        firsts = [sum(self.scene.tokens[:source]) for source in range(self.scene.world)]
        tokens = [firsts[source] + token for source, token, _ in self.origins.values()]
        rows = take(torch.cat(by_source), tokens)
        choices = [k for *_, k in self.origins.values()]
        return rows[range(len(rows)), choices] if by_choice and self.expands else rows

    def check_rows(self, found, by_source, by_choice=False, pads=False):
        assert len(found) == self.rows
        assert_same(take(found, self.used), self.due(by_source, by_choice))
        padding = sorted(set(range(sum(self.aligned))) - set(self.used)) if pads else []
        assert not take(found, padding).flatten().view(torch.uint8).any()

    def check_outputs(self, rows, indices, weights, xs=None, pads=False):
        self.check_rows(rows, xs or self.scene.xs, pads=pads)
        if weights is not None:
            self.check_rows(weights, self.scene.weights, by_choice=True, pads=pads)
        if self.expands:
            assert indices is None
        else:
            assert indices.shape == (self.rows, self.scene.topk)
            assert indices[: len(self.used)].tolist() == [local for *_, local in self.arrivals]

    def check_handle(self, handle, is_hybrid=False):
        scene = self.scene
        assert (handle.do_expand, handle.num_experts) == (self.expands, scene.experts)
        assert (handle.expert_alignment, handle.num_max_tokens_per_rank) == (
            self.alignment,
            self.cap,
        )
        assert (handle.num_recv_tokens, handle.num_expanded_tokens) == (
            self.received,
            self.expanded,
        )
        assert handle.num_recv_tokens_per_expert_list == (self.aligned if self.syncs else [])
        assert_same(handle.num_unaligned_recv_tokens_per_expert, ints(self.counts))
        ends = ints(self.starts) + ints(self.counts if self.expands else self.aligned)
        assert_same(handle.psum_num_recv_tokens_per_expert, ends)
        places = -(-scene.world // len(set(self.nodes))) if is_hybrid else scene.world
        by_place = [sum(s % places <= place for s, *_ in self.arrivals) for place in range(places)]
        assert_same(handle.psum_num_recv_tokens_per_scaleup_rank, ints(by_place))
        assert handle.topk_idx.tolist() == scene.choices[scene.rank].tolist()
        metadata = handle.recv_src_metadata
        assert (metadata.dtype, metadata.shape) == (torch.int32, (self.received, scene.topk + 2))
        lines = metadata[: len(self.arrivals)].tolist()
        assert [line[0] for line in lines] == [s * self.cap + t for s, t, _ in self.arrivals]
        row_of = {origin: row for row, origin in self.origins.items()}
        for line, (source, token, _) in zip(lines, self.arrivals, strict=True):
            due = [row_of.get((source, token, k), -1) for k in range(scene.topk)]
            assert not self.expands or line[2:] == due

    def answers(self, source, dtype):
        """For each token, what each choice returns if expanded, and otherwise what each rank does.

        Their sizes differ widely, so that another order of the sum gives other bits.
        """
        shape = self.scene.tokens[source], self.scene.topk if self.expands else self.scene.world
        sizes = 2 ** (2 * random(source, *shape, 1, dtype=torch.float32)).clamp(-9, 9)
        return (random(source + 99, *shape, self.scene.hidden) * sizes).to(dtype)

    def combine_inputs(self, dtype=torch.bfloat16):
        """Rows and weights. Unused rows are NaN, and rank r holds a weight times 2 ** r."""
        scene = self.scene
        answers = [self.answers(source, dtype) for source in range(scene.world)]
        own = answers if self.expands else [each[:, scene.rank] for each in answers]
        inputs = []
        for used in (self.due(own, True), self.due(scene.weights, True) * 2**scene.rank):
            inputs.append(used.new_full((self.rows, *used.shape[1:]), torch.nan))
            inputs[-1][self.used] = used
        return self.put(*inputs)

    def due_sums(self, biases=(), by_rank=True, by_node=False):
        scene = self.scene
        answers = self.answers(scene.rank, torch.bfloat16)
        sums = torch.zeros(scene.tokens[scene.rank], scene.hidden)
        for bias in biases:
            sums += bias.cpu()
        for token, owners in enumerate(scene.owners(scene.rank).tolist()):
            slots = [(k, owner) for k, owner in enumerate(owners) if owner >= 0]
            if self.expands:
                terms = [(k, owner, answers[token, k]) for k, owner in slots]
            else:
                highest = {owner: k for k, owner in slots}
                terms = [(k, owner, answers[token, owner]) for owner, k in highest.items()]
            terms = merged(terms, lambda owner: owner) if by_rank else terms
            terms = merged(terms, lambda owner: self.nodes[owner]) if by_node else terms
            for *_, row in sorted(terms, key=lambda term: term[0]):
                sums[token] += row
        return sums.bfloat16()

    def due_weights(self):
        owners = self.scene.owners(self.scene.rank)
        return self.scene.weights[self.scene.rank] * 2.0**owners * (owners >= 0)

    def biases(self, count):
        shape = self.scene.tokens[self.scene.rank], self.scene.hidden
        return tuple(self.put(random(seed, *shape)) for seed in range(count))

    def dispatch(self, buffer, **options):
        return buffer.dispatch(*self.scene.inputs(), **self.options | options)

    def check_combine(self, buffer, handle, bias_count=0, **options):
        (rows, weights), biases = self.combine_inputs(), self.biases(bias_count)
        bias = biases[0] if bias_count == 1 else biases or None
        sums, returned = finished(buffer.combine(rows, handle, weights, bias, **options))
        by_rank = buffer.allow_multiple_reduction
        assert_same(sums, self.due_sums(biases, by_rank, by_rank and buffer.num_scaleout_ranks > 1))
        assert_same(returned, self.due_weights())

    def play(self, buffer, bias_count=0, **options):
        """Dispatches and combines, and checks all. Returns the handle."""
        *outputs, handle = finished(self.dispatch(buffer, **options))
        self.check_outputs(*outputs)
        self.check_handle(handle, buffer.num_scaleout_ranks > 1)
        self.check_combine(buffer, handle, bias_count, **options)
        return handle
