"""Graph plumbing that knows no op: walking, sorting, inlining, names, versions, stored tensors and limits."""

from ortnorm._graph._collector import collector_paused
from ortnorm._graph._constants import CHECKED, constant_tensor, read_tensor, tensor_array, tensor_dims
from ortnorm._graph._functions import drop_our_functions, inline
from ortnorm._graph._limits import MAX_CONSTANT_ELEMENTS, MAX_NESTING, MAX_RANK, check_limits
from ortnorm._graph._names import Names, dimension_names
from ortnorm._graph._origin import GROUP_NODE, NODE, POW, PRIMITIVES, Origin, forget_origin, origin_in, without_origin
from ortnorm._graph._versions import OLDEST_OPSET, default_opset, raise_ir_version, standard_opset
from ortnorm._graph._walk import (
    Scope,
    attribute,
    called_function,
    function_calls,
    is_passive,
    is_standard,
    nested,
    qualified_name,
    scopes,
    sort_nodes,
    sources,
    subgraphs,
    walk,
)

__all__ = [
    "CHECKED",
    "GROUP_NODE",
    "MAX_CONSTANT_ELEMENTS",
    "MAX_NESTING",
    "MAX_RANK",
    "NODE",
    "OLDEST_OPSET",
    "POW",
    "PRIMITIVES",
    "Names",
    "Origin",
    "Scope",
    "attribute",
    "called_function",
    "check_limits",
    "collector_paused",
    "constant_tensor",
    "default_opset",
    "dimension_names",
    "drop_our_functions",
    "forget_origin",
    "function_calls",
    "inline",
    "is_passive",
    "is_standard",
    "nested",
    "origin_in",
    "qualified_name",
    "raise_ir_version",
    "read_tensor",
    "scopes",
    "sort_nodes",
    "sources",
    "standard_opset",
    "subgraphs",
    "tensor_array",
    "tensor_dims",
    "walk",
    "without_origin",
]
