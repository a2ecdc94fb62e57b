"""What schemas say of an op: whether a node is well formed, its output types, and shapes without a rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import onnx
import onnx.defs
import onnx_ir as ir

from ortnorm.dims._facts import Call, Fact
from ortnorm.dims._sizes import Size

_FIXED_TYPES = {
    **dict.fromkeys(("NonZero", "Shape", "Size", "ai.ortnorm.Shape"), ir.DataType.INT64),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), ir.DataType.INT32),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN"), ir.DataType.BOOL),
}
# The inputs that share the output's type, where that is not just the first.
_TYPED_LIKE = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Max", "Min", "MatMul", "Gemm", "Conv", "Concat"), (0, 1)),
    "CastLike": (1,),
    "Where": (1, 2),
    "com.microsoft.MatMulIntegerToFloat": (2,),
}

INFERRED = frozenset(
    """
    Acos Acosh AffineGrid ArgMax ArgMin Asin Asinh Atan Atanh Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor BlackmanWindow CenterCropPad Col2Im Compress Cosh DFT DeformConv DepthToSpace DequantizeLinear Det
    Dropout DynamicQuantizeLinear EyeLike GRU GatherElements GatherND GridSample HammingWindow HannWindow Hardmax LSTM
    MaxRoiPool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss NonMaxSuppression OneHot QLinearConv
    QLinearMatMul QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike ReverseSequence
    RoiAlign RotaryEmbedding Scatter Shrink Sinh SoftmaxCrossEntropyLoss SpaceToDepth TensorScatter
    ThresholdedRelu TopK Unique
    """.split()  # noqa: SIM905
)
"""The ops without a rule for which onnx infers the sizes that onnxruntime makes: tests/dims compares each with runs.
Of any other op, only the element types are taken from onnx."""


class _Signature(NamedTuple):
    schema: onnx.defs.OpSchema
    inputs: range
    outputs: range
    optional: frozenset[int]
    attributes: dict[str, ir.AttributeType]
    required: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _signature(op: str, opset: int) -> _Signature | None:
    try:
        schema = onnx.defs.get_schema(op, opset)
    except (onnx.defs.SchemaError, TypeError):
        return None
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return _Signature(
        schema,
        range(schema.min_input, schema.max_input + 1),
        range(max(schema.min_output, 1), schema.max_output + 1),
        frozenset(index for index, slot in enumerate(schema.inputs) if slot.option == optional),
        {name: ir.AttributeType(cast(int, attribute.type)) for name, attribute in schema.attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


# onnxruntime has these in the standard domain, whatever the opset.
_EXTENSIONS = ("LayerNormalization", "SimplifiedLayerNormalization")


def is_well_formed(node: ir.Node, call: Call, opset: int) -> bool:
    """Whether the node has the inputs and attributes that its schema asks for. Other domains have none to ask."""
    signature = None if node.domain else _signature(node.op_type, opset)
    if signature is None:
        return bool(node.outputs and call.has(0) and (node.domain or node.op_type in _EXTENSIONS))
    return (
        len(node.inputs) in signature.inputs
        and len(node.outputs) in signature.outputs
        and all(value is not None or index in signature.optional for index, value in enumerate(node.inputs))
        and all(signature.attributes.get(name) == attribute.type for name, attribute in call.attributes.items())
        and signature.required <= call.attributes.keys()
    )


def result_type(call: Call) -> ir.DataType | None:
    """The type of the first output of an op that has a rule."""
    if call.op in _FIXED_TYPES:
        return _FIXED_TYPES[call.op]
    if call.op == "Cast":
        return next((dtype for dtype in ir.DataType if dtype == call.attr("to")), None)
    if call.op == "ConstantOfShape":
        return call.attr("value").dtype if "value" in call.attributes else ir.DataType.FLOAT
    return next(filter(None, (call.fact(index).dtype for index in _TYPED_LIKE.get(call.op, (0,)))), None)


@functools.cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    """The newest schema of each of onnxruntime's own ops. Some builds list none."""
    from onnxruntime.capi import onnxruntime_pybind11_state as runtime

    schemas = sorted(getattr(runtime, "get_all_operator_schema", list)(), key=lambda schema: schema.since_version)
    return {(schema.domain, schema.name): schema for schema in schemas if schema.domain}


@functools.lru_cache(maxsize=4096)
def _type_names(domain: str, op: str, opset: int) -> tuple[list[str], list[str]]:
    """The type parameter of each input and output, such as "T". It is empty for a slot whose tensors may differ."""
    if domain:
        schema = _runtime_schemas().get((domain, op))
        slots = ((), ()) if schema is None else (schema.inputs, schema.outputs)
        inputs, outputs = ([slot.typeStr if slot.isHomogeneous else "" for slot in side] for side in slots)
    else:
        signature = _signature(op, opset)
        slots = ((), ()) if signature is None else (signature.schema.inputs, signature.schema.outputs)
        inputs, outputs = ([slot.type_str if slot.is_homogeneous else "" for slot in side] for side in slots)
    return inputs, outputs


def shared_type(node: ir.Node, call: Call, opset: int, output: int) -> ir.DataType | None:
    """An output's type, where the op's schema ties it to an input whose type is known."""
    inputs, outputs = _type_names(node.domain, node.op_type, opset)
    name = outputs[output] if output < len(outputs) else ""
    return next(filter(None, (call.fact(i).dtype for i, other in enumerate(inputs) if name and other == name)), None)


def infer(node: ir.Node, call: Call, opset: int) -> Sequence[Fact]:
    """onnx's own inference, on this one node. It sees only the short constants, never weights."""
    signature = None if node.domain else _signature(node.op_type, opset)
    if signature is None or any(fact is not None and fact.dtype is None for fact in call.inputs):
        return ()
    names: dict[Size, str] = {}
    types, data = {}, {}
    for index, fact in enumerate(call.inputs):
        if fact is None or fact.dtype is None:
            continue
        dims = None
        if fact.shape is not None and node.op_type in INFERRED:  # Shapes crash older inference of some others.
            dims = [s if isinstance(s, int) else names.setdefault(s, f"s{len(names)}") for s in call.shape(index)]
        types[f"i{index}"] = onnx.helper.make_tensor_type_proto(fact.dtype, dims)
        if (array := call.stored(index)) is not None:
            data[f"i{index}"] = onnx.numpy_helper.from_array(array)
    inputs = ["" if value is None else f"i{index}" for index, value in enumerate(node.inputs)]
    outputs = [f"o{index}" for index in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs)
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in call.attributes.values())
    if "" in inputs:
        types[""] = onnx.TypeProto()
    try:
        inferred = onnx.shape_inference.infer_node_outputs(signature.schema, proto, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return ()

    sizes = {name: size for size, name in names.items()}
    facts = []
    for output in outputs:
        result = inferred.get(output, onnx.TypeProto()).tensor_type
        shape = tuple(
            call.symbols.dimension(dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param))
            for dim in result.shape.dim
        )
        is_proved = result.HasField("shape") and node.op_type in INFERRED
        facts.append(Fact(shape if is_proved else None, dtype=ir.DataType(result.elem_type) or None))
    return facts
