"""Attention without the masks of padding, which masks.py has."""

import numpy as np
from keras import layers, ops

from tests.support.parity import by_name, side_by_side


def heads_over_steps(random):
    heads = layers.MultiHeadAttention
    band = np.tri(4, k=1, dtype=bool)
    return side_by_side(
        random,
        (4, 3),
        lambda x: heads(2, 3)(x, x),
        lambda x: heads(2, 3, 2, use_bias=False, output_shape=(2, 2))(x[:, :3], x, x[..., :2]),
        lambda x: heads(1, 2, use_gate=True)(query=x, value=x, use_causal_mask=True),
        lambda x: heads(2, 2, sliding_window=2)(x, x, return_attention_scores=True),
        lambda x: heads(2, 2, kernel_regularizer="l2")(x, x, attention_mask=band[None]),
        lambda x: layers.GroupQueryAttention(2, 4, 2, use_gate=True)(x, x, use_causal_mask=True),
    )


def heads_over_other_axes(random):
    heads = layers.MultiHeadAttention
    return side_by_side(
        random,
        (3, 2, 3),
        lambda x: heads(2, 2)(x, x[:, :2]),
        lambda x: heads(2, 2, attention_axes=1)(x, x, attention_mask=np.tri(3, k=-1)[None]),
        lambda x: heads(3, 2, attention_axes=-2)(x, x),
    )


def plain_attention_and_einsum_dense(random):
    def call(layer, **keywords):
        return lambda x: layer([x[:, 1:], x, ops.tanh(x)], **keywords)

    return side_by_side(
        random,
        (4, 3),
        lambda x: layers.Attention()([x, x], use_causal_mask=True),
        call(layers.Attention(use_scale=True), return_attention_scores=True),
        call(layers.Attention(use_scale=True, score_mode="concat")),
        call(layers.AdditiveAttention()),
        layers.EinsumDense("abc,cde->abde", (4, 2, 3), "tanh", bias_axes="d"),
        layers.EinsumDense("...c,cd->...d", 2, bias_axes="d"),
        layers.EinsumDense("ab...,bc->ac...", 2, bias_axes="c"),
        layers.EinsumDense("abc,bcd->abd", (4, 2)),
    )


CASES = by_name(heads_over_steps, heads_over_other_axes, plain_attention_and_einsum_dense)
