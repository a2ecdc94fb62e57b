"""The checks that a model passes before the rewriter sees it.

`onnx.checker` is no use here: it refuses files that onnxruntime runs (unsorted nodes, GroupNormalization-18,
onnxruntime's own ops in the default domain), and it copies the weights. These checks ask only for what the rewriter
takes for granted.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, SupportsInt, cast

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from ortnorm._errors import ModelError
from ortnorm._files import _protos
from ortnorm._graph import MAX_NESTING, MAX_RANK

_ELEMENT_TYPES = {int(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}
# Attributes that are 0 or 1. Runtimes disagree on whether another value is true, so such a node has no one meaning.
_FLAGS = frozenset(
    {"allowzero", "ceil_mode", "channels_last", "keepdims", "noop_with_empty_axes", "training_mode", "transA", "transB"}
)


def check_model(model: onnx.ModelProto) -> bool:
    """Raises ModelError for a model that is not well formed. Returns whether its nodes are in running order."""
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset import" if model.HasField("graph") else "graph"
        raise ModelError(f"has no {missing}: it is truncated, or not an ONNX model")
    if model.ir_version < 3:
        raise ModelError(f"has IR version {model.ir_version}; the oldest that can be read is 3")
    if model.training_info:
        raise ModelError("has training_info, which a rewrite would lose; export it for inference")
    walk = _Walk()
    opsets = _opsets(model.opset_import)
    walk.body(model.graph, opsets, [])
    for function in model.functions:
        _check_text(function.domain, function.overload, *function.attribute)
        walk.body(function, opsets | _opsets(function.opset_import), [])
    if len({(_domain(f.domain), f.name, f.overload) for f in model.functions}) < len(model.functions):
        raise ModelError("two functions have the same domain, name and overload")
    for tensor in _protos.tensors(model):
        check_tensor(tensor)
    return walk.in_order


def check_tensor(tensor: onnx.TensorProto) -> None:
    _check_text(tensor.name)
    what, dims, dtype = f"tensor {tensor.name!r}", tensor.dims[:], _ELEMENT_TYPES.get(tensor.data_type)
    if dtype is None:
        raise ModelError(f"{what} has the unknown element type {tensor.data_type}")
    check_dims(what, dims)
    if _protos.is_external(tensor):
        return
    if tensor.HasField("raw_data") and dtype != ir.DataType.STRING:
        have, need, unit = len(tensor.raw_data), _protos.byte_size(tensor), "bytes"
    elif dtype == ir.DataType.STRING or dtype.bitwidth >= 8:
        have = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        need, unit = math.prod(dims) * (2 if dtype.name.startswith("COMPLEX") else 1), "values"
    else:
        return  # Packed into int32_data; the rewriter never reads these types.
    if have != need:
        raise ModelError(f"{what} holds {have} {unit}, but {dtype.name} {dims} needs {need}")


def check_dims(what: str, dims: list[int]) -> None:
    _check_rank(what, len(dims))
    if min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 2**60:
        raise ModelError(f"{what} has the impossible shape {dims}")


def _check_rank(what: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise ModelError(f"{what} has rank {rank}; the limit is {MAX_RANK}")


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        _check_text(entry.domain)
        if not 0 <= entry.version < 2**31:
            raise ModelError(f"imports the impossible version {entry.version} of domain {entry.domain!r}")
        opsets[_domain(entry.domain)] = entry.version
    return opsets


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _check_text(*texts: object) -> None:
    for text in texts:
        if not isinstance(text, str):  # Protobuf hands over bytes where a string is not valid.
            raise ModelError(f"the name {text!r} is not UTF-8")


class _Scope(NamedTuple):
    declared: set[str]
    computed: set[str]


class _Walk:
    """Checks that each name is defined once, and each node against its schema."""

    def __init__(self) -> None:
        self.in_order = True

    def body(self, body: _protos.Body, opsets: Mapping[str, int], outer: list[_Scope]) -> None:
        if len(outer) > MAX_NESTING:
            raise ModelError(f"subgraphs are nested more than {MAX_NESTING} deep, which is the limit")
        infos = list(body.value_info)
        if isinstance(body, onnx.GraphProto):
            infos += [*body.input, *body.output]
            inputs, outputs = [info.name for info in body.input], [info.name for info in body.output]
            given = {*inputs, *(tensor.name for tensor in body.initializer)}
        else:
            inputs, outputs = list(body.input), list(body.output)
            given = set(inputs)
        for info in infos:
            shape = info.type.tensor_type.shape.dim[:]
            _check_rank(f"value {info.name!r}", len(shape))
            _check_text(info.name, *[dim.dim_param for dim in shape])
        if "" in given:
            raise ModelError(f"an input or initializer of {body.name!r} has no name")
        # Slicing a repeated field is several times as fast as iterating over it.
        nodes = [(node, node.input[:], node.output[:], node.attribute[:]) for node in body.node]
        made = (name for _, _, results, _ in nodes for name in results if name)
        names = Counter([*inputs, *given.difference(inputs), *made])
        _check_text(body.name, *names)
        for name, count in names.items():
            if count > 1:
                raise ModelError(f"value {name!r} is defined {count} times")

        scopes = [_Scope(set(names), given), *outer]
        passed = set()  # All that `_check_node` looks at. Layers repeat, and so do these.
        for node, operands, results, attributes in nodes:
            settings = [(attribute.name, attribute.type, attribute.i) for attribute in attributes]
            slots = tuple(map(bool, operands)), tuple(map(bool, results))
            form = (node.op_type, node.domain, node.overload, type(node.name), slots, *settings)
            if form not in passed:
                _check_node(node, opsets)
                passed.add(form)
            for name in operands:
                if name and name not in given and not self._resolve(name, scopes):
                    raise ModelError(f"{_describe(node)} reads {name!r}, which nothing defines")
            for subgraph in _protos.subgraphs(attributes) if attributes else ():
                self.body(subgraph, opsets, scopes)
            given.update(results)
        for name in outputs:
            if name not in names:
                raise ModelError(f"output {name!r} of {body.name!r} is not defined there")

    def _resolve(self, name: str, scopes: list[_Scope]) -> bool:
        for scope in scopes:
            if name in scope.declared:
                self.in_order &= name in scope.computed
                return True
        return False


class _Signature(NamedTuple):
    inputs: range
    outputs: range
    needed_inputs: tuple[int, ...]
    needed_outputs: tuple[int, ...]
    attribute_types: dict[str, int]
    needed_attributes: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _signature(op_type: str, opset: int) -> _Signature | None:
    """What ONNX asks of a standard op; None for an op or an opset that it does not know."""
    if opset > onnx.defs.onnx_opset_version():
        return None
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
    single = OpSchema.FormalParameterOption.Single
    return _Signature(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        tuple(i for i, slot in enumerate(schema.inputs) if slot.option == single),
        tuple(i for i, slot in enumerate(schema.outputs) if slot.option == single),
        {name: int(cast(SupportsInt, attribute.type)) for name, attribute in schema.attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


def _describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def _check_node(node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
    types = {attribute.name: attribute.type for attribute in node.attribute}
    _check_text(node.op_type, node.domain, node.name, node.overload, *types)
    if len(types) < len(node.attribute) or onnx.AttributeProto.UNDEFINED in types.values():
        raise ModelError(f"{_describe(node)} has an attribute twice, or one without a type")
    if _domain(node.domain) in ("", "com.microsoft"):
        for attribute in node.attribute:
            if attribute.name in _FLAGS and attribute.i not in (0, 1):
                raise ModelError(f"{_describe(node)} has {attribute.name} {attribute.i}; it must be 0 or 1")
    if _domain(node.domain):
        return
    if "" not in opsets:
        raise ModelError(f"{_describe(node)} is in the default domain, of which no opset is imported")
    if (signature := _signature(node.op_type, opsets[""])) is None:
        return
    for kind, names, counts, needed in (
        ("input", node.input, signature.inputs, signature.needed_inputs),
        ("output", node.output, signature.outputs, signature.needed_outputs),
    ):
        if len(names) not in counts:
            bound = f"at least {counts[0]}" if len(names) < counts[0] else f"at most {counts[-1]}"
            raise ModelError(f"{_describe(node)} has {len(names)} {kind}s; in opset {opsets['']} it takes {bound}")
        for index in needed:
            if not names[index]:
                raise ModelError(f"{_describe(node)} lacks {kind} {index}, which is not optional")
    if missing := signature.needed_attributes.difference(types):
        raise ModelError(f"{_describe(node)} lacks the attribute {min(missing)!r}")
    for name, have in types.items():
        if have != (need := signature.attribute_types.get(name, have)):
            have_name, need_name = ir.AttributeType(have).name, ir.AttributeType(need).name
            raise ModelError(f"{_describe(node)} has {name!r} as {have_name}; it must be {need_name}")
