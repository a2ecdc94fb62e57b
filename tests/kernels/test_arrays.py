"""What the array functions do with NumPy's kinds of array, and with bad arguments."""

import sys
import threading
import tracemalloc

import numpy as np
import pytest

import ortnorm
import reference
from reference import FLOATS

X = np.random.default_rng(0).standard_normal((4, 6, 10), np.float32)
SIX, TEN = np.linspace(1, 2, 6, dtype=np.float32), np.linspace(1, 2, 10, dtype=np.float32)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_function_is_its_op(dtype):
    x, six, ten = (array.astype(dtype) for array in (X, SIX, TEN))
    by_channel = {"X": x, "scale": six, "bias": -six}
    batch = {**by_channel, "mean": six, "var": six}
    for got, op, inputs, attributes in [
        (
            ortnorm.group_norm(x, 3, six, -six, activation="Swish"),
            "GroupNorm",
            by_channel,
            {"num_groups": 3, "activation": "silu"},
        ),
        (
            ortnorm.instance_norm(x, six, -six, activation="LeakyRelu"),
            "InstanceNorm",
            by_channel,
            {"activation": "leaky_relu"},
        ),
        (ortnorm.layer_norm(x, ten, axis=1), "LayerNorm", {"X": x, "scale": ten}, {"axis": 1}),
        (ortnorm.rms_norm(x, ten, epsilon=0.5), "RMSNorm", {"X": x, "scale": ten}, {"epsilon": 0.5}),
        (ortnorm.batch_norm(*batch.values()), "BatchNorm", batch, {}),
    ]:
        assert got.dtype == dtype
        assert reference.error(got, reference.norm(op, inputs, **attributes)["Y"]) <= 2e-6


def test_statistics_come_after_the_result():
    want = reference.norm("LayerNorm", {"X": X})
    for got, name in zip(ortnorm.layer_norm(X, return_stats=True), ("Y", "Mean", "InvStdDev"), strict=True):
        assert reference.error(got, want[name]) <= 2e-6
    inputs = {"X": X, "scale": SIX, "bias": SIX, "mean": SIX, "var": SIX}
    want = reference.norm("BatchNorm", inputs, training_mode=1, momentum=0.5)
    results = ortnorm.batch_norm(*inputs.values(), training_mode=True, momentum=0.5)
    for got, name in zip(results, ("Y", "running_mean", "running_var"), strict=True):
        assert reference.error(got, want[name]) <= 2e-6


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


LAYOUTS = [np.asfortranarray, unaligned, lambda x: np.repeat(x, 2, -1)[..., ::2], lambda x: x.astype(">f4")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_or_out(layout):
    want = ortnorm.layer_norm(X, TEN)
    np.testing.assert_array_equal(ortnorm.layer_norm(layout(X), layout(TEN)), want)
    out = layout(np.zeros_like(X))
    assert ortnorm.layer_norm(X, TEN, out=out) is out
    np.testing.assert_array_equal(out, want)


def test_read_only_input_and_lists():
    frozen = np.frombuffer(X.tobytes(), np.float32).reshape(X.shape)
    np.testing.assert_array_equal(ortnorm.layer_norm(frozen, TEN.tolist()), ortnorm.layer_norm(X, TEN))


def test_out_may_overlap_any_input():
    memory = X.ravel().copy()
    want = ortnorm.layer_norm(memory[:200].reshape(20, 10), memory[50:60])
    got = ortnorm.layer_norm(memory[:200].reshape(20, 10), memory[50:60], out=memory[10:210].reshape(20, 10))
    np.testing.assert_array_equal(got, want)


def test_contiguous_input_is_not_copied():
    x = np.ones((500, 1000), np.float32)
    out = np.empty_like(x)
    tracemalloc.start()
    ortnorm.layer_norm(x, out=out)
    ortnorm.layer_norm(x, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_other_threads_run_meanwhile():
    x, out = np.full(1 << 22, 1.5), np.zeros(1 << 22)
    worker = threading.Thread(target=ortnorm.pow, args=(x, 2.5), kwargs={"out": out, "threads": 1})
    seen_half_done = False
    worker.start()
    while worker.is_alive():
        seen_half_done |= bool(out[0] != 0 and out[-1] == 0)
    assert seen_half_done


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ortnorm.group_norm(X, 4), ValueError, "GroupNorm: X has 6 channels.*divisible.*4"),
        (lambda: ortnorm.group_norm(X, 2.0), TypeError, "num_groups is 2.0.*integer"),
        (lambda: ortnorm.group_norm(X, sys.maxsize * 4), ValueError, "64 bits"),
        (lambda: ortnorm.group_norm(X, 2, activation="snail"), ValueError, "activation is 'snail'"),
        (lambda: ortnorm.group_norm(X, 2, activation=np.tanh), TypeError, "activation"),
        (lambda: ortnorm.layer_norm(X.astype(int)), TypeError, "X has type int64"),
        (lambda: ortnorm.layer_norm(X.astype(complex)), TypeError, "complex128"),
        (lambda: ortnorm.layer_norm("text"), TypeError, "X has type"),
        (lambda: ortnorm.layer_norm(None), ValueError, "X is missing"),
        (lambda: ortnorm.layer_norm(X, epsilon="1"), TypeError, "epsilon"),
        (lambda: ortnorm.layer_norm(X, epsilon=np.nan), ValueError, "finite"),
        (lambda: ortnorm.layer_norm(X, threads=0), ValueError, "threads is 0"),
        (lambda: ortnorm.layer_norm(X, out=X[0].copy()), ValueError, r"out has shape \[6,10\]"),
        (lambda: ortnorm.layer_norm(X, out=X.astype(float)), TypeError, "out has type float64"),
        (lambda: ortnorm.layer_norm(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: ortnorm.layer_norm(X, out=[]), TypeError, "out is a list"),
        (lambda: ortnorm.pow(np.int8(2), 2), TypeError, "base has type int8"),
        (lambda: ortnorm.pow(SIX, TEN), ValueError, "must broadcast"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pytorch_parameters_and_bfloat16_tensors():
    torch = pytest.importorskip("torch")
    module, x = torch.nn.LayerNorm(16), torch.randn(16, 3).T
    np.testing.assert_allclose(ortnorm.layer_norm(x, module.weight, module.bias), module(x).detach(), atol=1e-5)
    x, module = x.bfloat16(), module.bfloat16()
    y = ortnorm.layer_norm(x, module.weight, module.bias)
    assert y.dtype.name == "bfloat16"
    np.testing.assert_allclose(y.astype(np.float32), module(x).detach().float(), atol=2e-2)
