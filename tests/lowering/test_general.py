"""The decompositions of the general norms and Activation against float64, in onnxruntime and in IREE."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from ortnorm.lowering import attach_functions, to_onnx, to_stablehlo
from support.general import GENERAL, check_general, oracle, random_general
from support.lowering import FLOATS, Case, run
from support.stablehlo import compile_module, parse


class GeneralCase(Case):
    @classmethod
    def random(cls, op, seed, dtypes):
        inputs, outputs, attributes = random_general(op, np.random.default_rng(seed), 200, dtypes)
        return cls(op, inputs, attributes, tuple(outputs))

    def expected(self):
        results, dtype = (
            oracle(self.op, self.inputs, **self.attributes),
            self.inputs.get("y_zero_point", self.inputs["X"]).dtype,
        )
        return {name: (np.nan_to_num(results[name]), dtype) for name in self.outputs}

    def check(self, got, note=""):
        check_general(self.op, self.inputs, dict(zip(self.outputs, got, strict=True)), self.attributes, note, 4e-6)


@pytest.mark.parametrize("op", GENERAL)
@pytest.mark.parametrize("opset", [7, 9, 10, 12, 13, 17, 18, 21, 23])
def test_random_calls(op, opset):
    if op == "QuantizedNorm" and opset < 10:
        with pytest.raises(ValueError, match="8-bit data needs 10 or later"):
            to_onnx(GeneralCase.random(op, 0, FLOATS[:1]).model(opset))
        return
    for seed in range(24 if op == "GeneralNorm" else 6):
        case = GeneralCase.random(op, 100 * opset + seed, FLOATS if opset >= 13 else [*FLOATS[:2], FLOATS[3]])
        sizes = ("static", "dynamic", "unranked")[seed % 3]
        model = case.model(opset, sizes)
        (attach_functions if seed % 2 else lambda model: to_onnx(model, expand=True))(model)
        if sizes != "unranked":
            onnx.checker.check_model(ir.to_proto(model), full_check=True)
        case.check(run(model, case.inputs), f"seed {seed}")


@pytest.mark.parametrize("op", GENERAL)
def test_in_stablehlo(op):
    for seed in range(30):
        case = GeneralCase.random(op, seed, FLOATS[:1])
        parse(text := to_stablehlo(case.model(sizes="static"), strict=True).text)
        if seed < (5 if op == "GeneralNorm" else 2):
            case.check(compile_module(text)(*case.inputs.values()), f"seed {seed}")


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        (["mean"], {"sets": "batch"}, "one of mean and var"),
        (["mean", "var"], {"sets": "batch", "average": "sum"}, "the default deviation"),
        (["frequency"], {}, "both frequency and amplitude"),
        (["slope"], {"gate": "silu"}, "at most one"),
        (["input_slope"], {"input_activation": "relu"}, "at most one"),
        ([], {"axis": 1, "axis_count": 2}, "axis_count is 2"),
    ],
)
def test_refusals(inputs, attributes, message):
    model = GeneralCase("GeneralNorm", {"X": np.ones((2, 4), "f4")}).model(sizes="static")
    node = Case("GeneralNorm", dict.fromkeys(["X", *inputs]), attributes).node()
    node.input[:] = ["X" if name else "" for name in node.input]
    proto = ir.to_proto(model)
    proto.graph.node[0].CopyFrom(node)
    with pytest.raises(ValueError, match=message):
        to_onnx(ir.from_proto(proto))
