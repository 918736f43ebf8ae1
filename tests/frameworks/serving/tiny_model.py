"""A checkpoint of a two-layer Qwen3 MoE with random weights, whose routing no rounding can change.

With a random router, two correct runs differ wherever two experts are nearly tied. So each token's
embedding starts with a ranking of the experts, which the routers read and no layer writes to.
"""

import json

import torch

VOCABULARY, HIDDEN, INTERMEDIATE, LAYERS, EXPERTS = 256, 2048, 256, 2, 8
HEADS, KV_HEADS, HEAD_SIZE = 4, 2, 64
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "moe_intermediate_size": INTERMEDIATE,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_SIZE,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
}


def _matrix(rows, columns):
    return torch.randn(rows, columns) / columns**0.5


def _output_matrix(columns):
    return _matrix(HIDDEN, columns).index_fill(0, torch.arange(EXPERTS), 0)


def _layer(number):
    yield "input_layernorm", torch.ones(HIDDEN)
    yield "post_attention_layernorm", torch.ones(HIDDEN)
    for name, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        yield f"self_attn.{name}_proj", _matrix(heads * HEAD_SIZE, HIDDEN)
    yield "self_attn.o_proj", _output_matrix(HEADS * HEAD_SIZE)
    yield "self_attn.q_norm", torch.ones(HEAD_SIZE)
    yield "self_attn.k_norm", torch.ones(HEAD_SIZE)
    yield "mlp.gate", torch.eye(EXPERTS, HIDDEN).roll(3 * number, 0)
    for expert in range(EXPERTS):
        yield f"mlp.experts.{expert}.gate_proj", _matrix(INTERMEDIATE, HIDDEN)
        yield f"mlp.experts.{expert}.up_proj", _matrix(INTERMEDIATE, HIDDEN)
        yield f"mlp.experts.{expert}.down_proj", _output_matrix(INTERMEDIATE)


def save(folder):
    torch.manual_seed(0)
    embeddings = torch.randn(VOCABULARY, HIDDEN) / 2
    embeddings[:, :EXPERTS] = torch.rand(VOCABULARY, EXPERTS).argsort(1) / 4
    weights = {
        "model.embed_tokens": embeddings,
        "model.norm": torch.ones(HIDDEN),
        "lm_head": _matrix(VOCABULARY, HIDDEN),
    }
    for number in range(LAYERS):
        weights |= {f"model.layers.{number}.{name}": each for name, each in _layer(number)}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    state = {f"{name}.weight": each.bfloat16() for name, each in weights.items()}
    torch.save(state, folder / "pytorch_model.bin")
