"""A function of one tensor, recorded once and replayed in NumPy.

A story's gradient is a few hundred operations on small arrays. NumPy starts each several times as fast as
PyTorch does, and needs no compiler. An operation that it lacks is handed back to PyTorch.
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

from unbraid.inference.ranking.nuts.numpy_operations import IN_NUMPY

# What an operation and one of its numbers cost on a modest laptop. They only choose between engines.
_SECONDS_PER_OPERATION = 3e-6
_SECONDS_PER_NUMBER = 1.5e-9

_OF_SHAPE = {"zeros_like", "ones_like", "empty_like", "new_zeros"}
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "detach", "alias", "clone", "lift_fresh_copy"}
#: The number with which an operation leaves its first argument as it is.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def record(function: Callable[[Tensor], tuple[Tensor, ...]], at: Tensor) -> tuple[Callable, float]:
    """Record `function` as it runs `at` one point. Its branches stay as they were taken there.

    Returns:
        The same function on NumPy arrays, and about how many seconds a call takes.
    """
    trace = partial(make_fx, _error_on_data_dependent_ops=False)
    traced = _on_cpu(trace(lambda x: function(x))(at))
    at = at.cpu()
    module = trace(torch.func.functionalize(lambda x: traced(x)))(at)  # now nothing is written in place
    run = fx.Interpreter(module, garbage_collect_values=False)
    run.run(at)
    values = run.env

    moving: set[fx.Node] = set()
    for node in list(module.graph.nodes):
        if node.op in ("placeholder", "output"):
            moving.add(node)
        elif not moving.intersection(node.all_input_nodes) or _name(node) in _OF_SHAPE:
            vars(module)[f"{node.name}_value"] = map_aggregate(values[node], _to_numpy)
            node.op = "get_attr"
            node.target = f"{node.name}_value"
            node.args = ()
            node.kwargs = {}
        elif _changes_nothing(node, values, moving):
            node.replace_all_uses_with(node.args[0])
        else:
            moving.add(node)
            _translate(node, values)
    for node in reversed(module.graph.nodes):
        if not node.users and node.op not in ("placeholder", "output"):
            module.graph.erase_node(node)
    module.recompile()
    results = [values[node] for node in module.graph.nodes if node.op.startswith("call")]
    numbers = sum(result.numel() for result in results if isinstance(result, Tensor))
    return module.forward, _SECONDS_PER_OPERATION * len(results) + _SECONDS_PER_NUMBER * numbers


def _on_cpu(module: fx.GraphModule) -> fx.GraphModule:
    """Give a recording copies of its constants on the CPU, where it will be replayed."""
    for node in module.graph.nodes:
        if node.op == "get_attr":
            vars(module)[node.target] = getattr(module, node.target).detach().cpu()
        elif "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cpu"))
    module.recompile()
    return module


def _name(node: fx.Node) -> str:
    """As "add" for `aten.add.Tensor`."""
    return "".join(str(node.target).split(".")[1:2])


def _to_numpy(value: Any) -> Any:
    return value.detach().cpu().contiguous().numpy()[()] if isinstance(value, Tensor) else value


def _changes_nothing(node: fx.Node, values: dict, moving: set[fx.Node]) -> bool:
    """Whether an operation gives back its first argument, as adding 0 does."""
    result = values[node]
    first = values[node.args[0]] if isinstance(node.args[0], fx.Node) else None
    if not (isinstance(first, Tensor) and isinstance(result, Tensor)):
        return False
    if first.shape != result.shape or first.dtype != result.dtype:
        return False
    if _name(node) not in _NEUTRAL:
        return _name(node) in (*_RESHAPES, "expand", "sum")
    second = node.args[1]
    neutral = torch.as_tensor(values.get(second, second)) == _NEUTRAL[_name(node)]
    return second not in moving and not node.kwargs and bool(neutral.all())


def _translate(node: fx.Node, values: dict) -> None:
    """Make an operation one on NumPy arrays."""
    if node.target is operator.getitem:
        return
    name = _name(node)
    result = values[node]
    first: Any = values[node.args[0]] if isinstance(node.args[0], fx.Node) else None
    arguments = node.args
    if name in ("sum", "select") and first.numel() == result.numel() and first.dtype == result.dtype:
        name = "view"
    if name in (*_RESHAPES, "expand"):
        function = IN_NUMPY["expand" if name == "expand" else "view"]
        arguments = (arguments[0], tuple(result.shape))
    elif name == "_to_copy":
        function = IN_NUMPY[name]
        arguments = (arguments[0], result.cpu().numpy().dtype.name)
    elif name in IN_NUMPY and not node.kwargs:
        function = IN_NUMPY[name]
    else:
        types = map_aggregate(arguments, lambda given: getattr(values.get(given), "dtype", None))
        function = partial(_in_torch, node.target, types, dict(node.kwargs))
    vars(node.graph.owning_module)[f"{node.name}_function"] = function
    with node.graph.inserting_before(node):
        node.args = (node.graph.create_node("get_attr", f"{node.name}_function"), *arguments)
    node.op = "call_method"
    node.target = "__call__"
    node.kwargs = {}


def _in_torch(operation: Any, types: tuple, options: dict, *arguments: object) -> object:
    return map_aggregate(operation(*map(_to_torch, arguments, types), **options), _to_numpy)


def _to_torch(value: object, kind: object) -> object:
    if isinstance(kind, list | tuple):
        return list(map(_to_torch, value, kind))  # type: ignore[call-overload]
    return value if kind is None else torch.from_numpy(np.asarray(value)).to(kind)  # type: ignore[call-overload]
