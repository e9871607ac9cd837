"""What the kernels here should compute. Each function takes buffers by their names in its recipe."""

import numpy as np


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def transpose(x):
    return x.T


def gemm(a, b):
    return a @ b


def gemm_update(a, b, c):
    return c + a @ b.T


def reduce(x):
    return {"sums": x.sum(axis=1), "peaks": x.max(axis=1)}


def reduce_columns(x):
    return reduce(x.T)


def layer_norm(x, weight, bias):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-3) * weight + bias
