"""PyTorch's commonest operations in NumPy, for replaying a recording. Each replay is checked before use."""

import operator
from collections.abc import Callable
from itertools import accumulate

import numpy as np
from scipy import special


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _cross_entropy(
    x: np.ndarray, target: np.ndarray, weight: None, pos_weight: None, reduction: int
) -> np.ndarray:
    return _softplus(x) - x * target


def _sum(x: np.ndarray, dims: list[int] | None = None, keepdim: bool = False) -> np.ndarray:
    axes = tuple(dims) if dims and np.ndim(x) else None
    return np.add.reduce(x, axes, keepdims=keepdim)  # type: ignore[call-overload]


def _split(x: np.ndarray, sizes: list[int], dim: int = 0) -> list[np.ndarray]:
    return [_slice(x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _logsumexp(x: np.ndarray, dims: list[int], keepdim: bool = False) -> np.ndarray:
    top = np.maximum(np.maximum.reduce(x, tuple(dims), keepdims=True), -1e30)
    total = top + np.log(_sum(np.exp(x - top), dims, True))
    return total if keepdim else total.squeeze(tuple(dims))


def _logaddexp(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy's own takes one number at a time."""
    top = np.maximum(a, b)
    return top + np.log1p(np.exp(np.minimum(a, b) - np.maximum(top, -1e30)))


def _stack(arrays: list[np.ndarray], dim: int = 0) -> np.ndarray:
    """As `np.stack`, without its checks."""
    dim %= arrays[0].ndim + 1
    new_axis = (slice(None),) * dim + (None,)
    return np.concatenate([array[new_axis] for array in arrays], dim)


def where_fixed(mask: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    """`np.where` on the bits of 32-bit floats, for a `mask` of -1 and 0. It never branches."""
    first = np.asarray(if_true, np.float32).view(np.int32)
    second = np.asarray(if_false, np.float32).view(np.int32)
    return (second ^ ((first ^ second) & mask)).view(np.float32)


def _select_backward(gradient: np.ndarray, shape: list[int], dim: int, index: int | slice) -> np.ndarray:
    whole = np.zeros(shape, gradient.dtype)
    whole[(*[slice(None)] * (dim % len(shape)), index)] = gradient
    return whole


def _slice(
    x: np.ndarray, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> np.ndarray:
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))]


def _index(x: np.ndarray, indices: list) -> np.ndarray:
    if all(index is None for index in indices[:-1]) and indices[-1].dtype != bool:
        return x.take(indices[-1], len(indices) - 1)
    return x[tuple(slice(None) if index is None else index for index in indices)]


def _index_put(x: np.ndarray, indices: list, values: np.ndarray, adding: bool = False) -> np.ndarray:
    x = np.array(x)
    where: tuple = tuple(slice(None) if index is None else index for index in indices)
    along_one_axis = x.size == x.shape[-1] and len(indices) == x.ndim and all(i is None for i in indices[:-1])
    if not adding:
        x[where] = values
    elif along_one_axis and indices[-1].dtype != bool and indices[-1].size == np.size(values):
        np.add.at(x.reshape(-1), indices[-1].ravel(), np.ravel(values))  # many times faster on one axis
    else:
        np.add.at(x, where, values)
    return x


#: Operations whose result holds the numbers of their argument, in the same order.
RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze", "detach", "alias", "clone", "lift_fresh_copy")
_OPERATORS = ("add", "sub", "mul", "neg", "pow", "lt", "le", "gt", "ge", "eq", "ne")
_SAME_NAME = ("abs", "exp", "expm1", "log", "log1p", "sqrt", "sign", "tanh", "reciprocal", "dot", "cumsum")
_SAME_TOO = ("where", "logical_and", "bitwise_and")

#: By the name of PyTorch's operation, one that takes the same arguments.
IN_NUMPY: dict[str, Callable] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{name: getattr(np, name) for name in (*_SAME_NAME, *_SAME_TOO)},
    "view": lambda x, shape: x.reshape(shape),
    "expand": lambda x, shape: np.full(shape, x),
    "_to_copy": lambda x, kind: x.astype(kind),
    "_local_scalar_dense": lambda x: x.item(),
    "_is_all_true": lambda x: x.all(),
    "slice": _slice,
    "stack": _stack,
    "select_backward": _select_backward,
    "slice_backward": lambda gradient, shape, dim, *ends: _select_backward(
        gradient, shape, dim, slice(*ends)
    ),
    "unbind": lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
    "logsumexp": _logsumexp,
    "logaddexp": _logaddexp,
    "_softmax": lambda x, dim, _: np.exp(x - _logsumexp(x, [dim], True)),
    "_log_softmax": lambda x, dim, _: x - _logsumexp(x, [dim], True),
    "_softmax_backward_data": lambda gradient, y, dim, _: y * (gradient - _sum(gradient * y, [dim], True)),
    "_log_softmax_backward_data": lambda gradient, y, dim, _: (
        gradient - np.exp(y) * _sum(gradient, [dim], True)
    ),
    "mean": lambda x, dims=None, keepdim=False: (total := _sum(x, dims, keepdim)) * (total.size / x.size),
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "clamp_min": np.maximum,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "binary_cross_entropy_with_logits": _cross_entropy,
    "div": operator.truediv,
    "mv": operator.matmul,
    "mm": operator.matmul,
    "sgn": np.sign,
    "asinh": np.arcsinh,
    "cat": np.concatenate,
    "permute": np.transpose,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "xlogy": special.xlogy,
    "sum": _sum,
    "index": _index,
    "index_put": _index_put,
    "sigmoid": _sigmoid,
    "rsub": lambda x, other: other - x,
    "split_with_sizes": _split,
    "softplus": _softplus,
    "softplus_backward": lambda gradient, x, beta, threshold: gradient * _sigmoid(beta * x),
    "clamp": lambda x, low=None, high=None: np.minimum(
        np.maximum(x, -np.inf if low is None else low), np.inf if high is None else high
    ),
    "frac": lambda x: x - np.trunc(x),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "select": lambda x, dim, index: x.take(index, dim),
    "sigmoid_backward": lambda gradient, y: gradient * y * (1 - y),
}

#: The same in one call each. They take one number at a time, and so are quicker only on small arrays.
FOR_FEW: dict[str, Callable] = {
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softplus_backward": lambda gradient, x, beta, threshold: gradient * special.expit(beta * x),
    "logaddexp": np.logaddexp,
    "logsumexp": lambda x, dims, keepdim=False: np.logaddexp.reduce(x, tuple(dims), keepdims=keepdim),
    "_log_softmax": lambda x, dim, _: x - np.logaddexp.reduce(x, dim, keepdims=True),
}
