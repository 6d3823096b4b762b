"""Taking out of a recorded graph the work that need not be done at every call."""

from typing import Any

import torch
from torch import Tensor, fx

from unbraid.inference.ranking.nuts.numpy_operations import RESHAPES

#: Operations that read only the shape of their argument.
_OF_SHAPE = {"zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_full"}
#: The number with which an operation leaves its other argument as it is.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def simplify(graph: fx.Graph, values: dict[fx.Node, Any]) -> set[fx.Node]:
    """Bypass each operation that changes nothing, or that repeats an earlier one.

    Args:
        graph: PyTorch's operations, of which none writes in place.
        values: The result of each at one point.

    Returns:
        The nodes whose results do not depend on the graph's input.
    """
    constants: set[fx.Node] = set()
    earlier: dict[str, fx.Node] = {}
    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        if _is_constant(node, values, constants):
            constants.add(node)
            continue
        same = _passed_through(node, values, constants)
        if same is None and torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
            same = earlier.setdefault(repr((node.target, node.args, node.kwargs)), node)
        if same is not None and same is not node:
            node.replace_all_uses_with(same)
    return constants


def operation_name(node: fx.Node) -> str:
    """As "add" for `aten.add.Tensor`."""
    return "".join(str(node.target).split(".")[1:2])


def _is_constant(node: fx.Node, values: dict, constants: set[fx.Node]) -> bool:
    if operation_name(node) == "where":
        return _chosen(node, values, constants) in constants or constants.issuperset(node.all_input_nodes)
    return operation_name(node) in _OF_SHAPE or constants.issuperset(node.all_input_nodes)


def _passed_through(node: fx.Node, values: dict, constants: set[fx.Node]) -> fx.Node | None:
    """The argument that an operation gives back as it is, as adding 0 does."""
    name = operation_name(node)
    found: Any = None
    if name in (*RESHAPES, "expand", "sum"):
        found = node.args[0]
    elif name == "where":
        found = _chosen(node, values, constants)
    elif name in _NEUTRAL and not node.kwargs:
        first, second = node.args
        if _is_always(second, _NEUTRAL[name], values, constants):
            found = first
        elif name in ("add", "mul") and _is_always(first, _NEUTRAL[name], values, constants):
            found = second
    given = values.get(found)
    if isinstance(given, Tensor) and (given.shape, given.dtype) == (values[node].shape, values[node].dtype):
        return found
    return None


def _chosen(node: fx.Node, values: dict, constants: set[fx.Node]) -> Any:
    """The half of a `where` that is always taken, as the one without ties is where no vote is a tie."""
    condition, if_true, if_false = node.args
    if _is_always(condition, True, values, constants):
        return if_true
    if _is_always(condition, False, values, constants):
        return if_false
    return None


def _is_always(argument: Any, number: float, values: dict, constants: set[fx.Node]) -> bool:
    if isinstance(argument, fx.Node):
        return argument in constants and bool((values[argument] == number).all())
    return argument == number
