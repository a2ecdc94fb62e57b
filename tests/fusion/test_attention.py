"""For a GPU, onnxruntime's attention fusion must still find its patterns. The CPU provider has the same fusion."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import ortnorm
from ortnorm.fusion import fuse
from ortnorm.lowering import attach_functions
from support.fusion import assert_close, parse, random_feeds, session


def layer_norm(x, y):
    return f"""
        {y}_mean = ReduceMean<axes=[-1]>({x})  {y}_d = Sub({x}, {y}_mean)  {y}_square = Pow({y}_d, two)
        {y}_var = ReduceMean<axes=[-1]>({y}_square)  {y}_shifted = Add({y}_var, eps)  {y}_std = Sqrt({y}_shifted)
        {y}_n = Div({y}_d, {y}_std)  {y}_scaled = Mul({y}_n, s)  {y} = Add({y}_scaled, b)"""


def heads(name, perm):
    return f"""
        {name}1 = MatMul(n, w{name})  {name}2 = Add({name}1, b{name})  {name}3 = Reshape({name}2, split)
        {name} = Transpose<perm={perm}>({name}3)"""


def bert():
    text = f"""(float[B,T,8] x, int64[B,T] mask) => (float[B,T,8] y) {{
        {layer_norm("x", "n")} {heads("q", [0, 2, 1, 3])} {heads("k", [0, 2, 3, 1])} {heads("v", [0, 2, 1, 3])}
        m1 = Unsqueeze<axes=[1]>(mask)  m2 = Unsqueeze<axes=[2]>(m1)  m3 = Cast<to=1>(m2)  m4 = Sub(one, m3)
        m = Mul(m4, far)  qk = MatMul(q, k)  scores = Div(qk, root)  masked = Add(scores, m)
        p = Softmax<axis=3>(masked)  a1 = MatMul(p, v)  a2 = Transpose<perm=[0,2,1,3]>(a1)  a = Reshape(a2, join)
        o1 = MatMul(a, wo)  o = Add(o1, bo)  total = Add(o, n)  {layer_norm("total", "h")}
        f = MatMul(h, wo)  last = Add(f, h)  {layer_norm("last", "y")} }}"""
    weights = {f"w{name}": (8, 8) for name in "qkvo"} | {f"b{name}": (8,) for name in "qkvo"}
    numbers = {"one": 1.0, "two": 2.0, "root": 2.0, "far": -10000.0}
    return parse(text, 12, s=(8,), b=(8,), split=[0, 0, 2, 4], join=[0, 0, 8], **weights, **numbers)


@pytest.mark.parametrize(("for_gpu", "attentions", "ours"), [(True, 1, 1), (False, 0, 3)])
def test_bert(for_gpu, attentions, ours, tmp_path):
    original = bert()
    model = ir.from_proto(bert())
    report = fuse(model, convolutions=False, for_gpu=for_gpu)
    attach_functions(model)
    assert len(report.fused) == ours
    assert ["attention" in skipped.reason for skipped in report.skipped] == [True] * (3 - ours)

    options = ortnorm.register(onnxruntime.SessionOptions())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    loaded = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])
    assert [node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node].count("Attention") == attentions
    feeds = random_feeds(original, mask=np.ones((2, 5), np.int64))
    assert_close(loaded.run(None, feeds), session(original, optimize=False).run(None, feeds), 1e-4)


@pytest.mark.parametrize(("last", "fused"), [("y, k, v = Split<axis=2>(all)", 0), ("y = Relu(all)", 1)])
def test_gpt_2_s_joint_projection(last, fused):
    text = f"""(float[2,5,8] x) => (float[2,5,N] y) {{
        n = LayerNormalization(x, s, s)  rows = Reshape(n, flat)  g = Gemm(rows, w)
        all = Reshape(g, tokens) {last} }}"""
    model = ir.from_proto(parse(text, s=(8,), w=(8, 24), flat=[-1, 8], tokens=[2, 5, 24]))
    assert len(fuse(model, for_gpu=True).fused) == fused


@pytest.mark.parametrize(("convolutions", "fused"), [(None, 1), (False, 1), (True, 3)])
def test_a_file_is_for_the_installed_runtime(convolutions, fused, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert len(ortnorm.optimize(bert(), convolutions=convolutions, matmuls=False).report.fused) == fused
    ops = {entry.op for entry in ortnorm.optimize(bert(), convolutions=convolutions).report.fused}
    assert ("Attention" in ops) == bool(convolutions)
