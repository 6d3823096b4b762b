"""A function of one tensor, recorded once and replayed in NumPy.

A story's gradient is a few hundred operations on small arrays. NumPy starts each several times as fast as
PyTorch does, and needs no compiler. An operation that it lacks is handed back to PyTorch.

A recording follows one path through the function. Python chose that path by what it read from tensors: the
truth of a comparison, a number, or the length of a selection. The replay makes each of those reads again,
and stops if one comes out differently.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from unbraid.inference.ranking.nuts.numpy_operations import FOR_FEW, IN_NUMPY, RESHAPES, where_fixed
from unbraid.inference.ranking.nuts.simplify import operation_name, simplify

_FEW = 200  # numbers, below which starting an operation costs more than its arithmetic
_EXPORTS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)


class OtherPathError(Exception):
    """At this point the function would not do what it did when it was recorded."""


def record(function: Callable[[Tensor], tuple[Tensor, ...]], at: Tensor) -> Callable:
    """Record `function` as it runs `at` one point.

    Returns:
        The same function on NumPy arrays. It raises `OtherPathError` where the recording does not hold.
    """

    def watched(x: Tensor) -> tuple[Tensor, ...]:
        with _ShowExports():
            return function(x)

    trace = partial(make_fx, _error_on_data_dependent_ops=False)
    traced = _on_cpu(trace(watched)(at))
    at = at.cpu()
    module = trace(torch.func.functionalize(lambda x: traced(x)))(at)  # now nothing is written in place
    run = fx.Interpreter(module, garbage_collect_values=False)
    run.run(at)
    values = run.env

    constants = simplify(module.graph, values)
    reads = set()
    for node in list(module.graph.nodes):
        if node in constants:
            _make_constant(node, values[node])
        elif node.op == "call_function" and node.target is not operator.getitem:
            function_of_arrays, arguments = _in_numpy(node, values, constants)
            if _is_read(node, values, constants):
                function_of_arrays = partial(_as_recorded, function_of_arrays, _seen(values[node]))
                reads.add(node)
            _make_call(node, function_of_arrays, arguments)
    for node in reversed(module.graph.nodes):
        if not node.users and node not in reads and node.op not in ("placeholder", "output"):
            module.graph.erase_node(node)
    module.recompile()
    return module.forward


class _ShowExports(TorchFunctionMode):
    """Values that leave PyTorch pass through no operation. This adds one, which compares them with a copy."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in _EXPORTS:
            tensor = args[0].detach()
            copy = tensor.new_tensor(tensor.tolist()).view(tensor.shape)
            torch.allclose(tensor, copy, rtol=0, atol=0, equal_nan=True)
        return function(*args, **kwargs or {})


def _on_cpu(module: fx.GraphModule) -> fx.GraphModule:
    """Give a recording copies of its constants on the CPU, where it will be replayed."""
    for node in module.graph.nodes:
        if node.op == "get_attr":
            vars(module)[node.target] = getattr(module, node.target).detach().cpu()
        elif "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cpu"))
    module.recompile()
    return module


def _is_read(node: fx.Node, values: dict, constants: set[fx.Node]) -> bool:
    """Whether Python learns something from an operation: a value, that a check passed, or a shape."""
    if not isinstance(values[node], Tensor | tuple | list):
        return True
    if operation_name(node) == "index":
        indices: Any = node.args[1]
        return any(i is not None and i not in constants and values[i].dtype == torch.bool for i in indices)
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def _seen(result: Any) -> object:
    """What Python can see of a result without a further operation."""
    if isinstance(result, tuple | list):
        return [_seen(part) for part in result]
    if isinstance(result, Tensor | np.ndarray | np.generic):
        return tuple(result.shape)
    return result


def _as_recorded(function: Callable, seen: object, *arguments: object) -> object:
    result = function(*arguments)
    if _seen(result) != seen:
        raise OtherPathError
    return result


def _in_numpy(node: fx.Node, values: dict, constants: set[fx.Node]) -> tuple[Callable, tuple]:
    """A function of NumPy arrays that does what an operation does, and its arguments."""
    name = operation_name(node)
    result = values[node]
    first: Any = values[node.args[0]] if isinstance(node.args[0], fx.Node) else None
    if name in ("sum", "select") and first.numel() == result.numel() and first.dtype == result.dtype:
        name = "view"
    if name in RESHAPES:
        return IN_NUMPY["view"], (node.args[0], tuple(result.shape))
    if name == "expand":
        return IN_NUMPY[name], (node.args[0], tuple(result.shape))
    if name == "_to_copy":
        return IN_NUMPY[name], (node.args[0], result.numpy().dtype.name)
    if name == "where" and node.args[0] in constants and result.dtype == torch.float32:
        return partial(where_fixed, -first.numpy().astype(np.int32)), node.args[1:]
    if name in FOR_FEW and not node.kwargs and first.numel() < _FEW:
        return FOR_FEW[name], node.args
    if name in IN_NUMPY and not node.kwargs:
        return IN_NUMPY[name], node.args
    types = map_aggregate(node.args, lambda given: getattr(values.get(given), "dtype", None))
    return partial(_in_torch, node.target, types, dict(node.kwargs)), node.args


def _make_constant(node: fx.Node, value: Any) -> None:
    vars(node.graph.owning_module)[f"{node.name}_value"] = map_aggregate(value, _to_numpy)
    node.op = "get_attr"
    node.target = f"{node.name}_value"
    node.args = ()
    node.kwargs = {}


def _make_call(node: fx.Node, function: Callable, arguments: tuple) -> None:
    vars(node.graph.owning_module)[f"{node.name}_function"] = function
    with node.graph.inserting_before(node):
        node.args = (node.graph.create_node("get_attr", f"{node.name}_function"), *arguments)
    node.op = "call_method"
    node.target = "__call__"
    node.kwargs = {}


def _in_torch(operation: Any, types: tuple, options: dict, *arguments: object) -> object:
    return map_aggregate(operation(*map(_to_torch, arguments, types), **options), _to_numpy)


def _to_numpy(value: Any) -> Any:
    return value.detach().cpu().contiguous().numpy()[()] if isinstance(value, Tensor) else value


def _to_torch(value: object, kind: object) -> object:
    if isinstance(kind, list | tuple):
        return list(map(_to_torch, value, kind))  # type: ignore[call-overload]
    return value if kind is None else torch.from_numpy(np.asarray(value)).to(kind)  # type: ignore[call-overload]
