import numpy as np
import pytest

from ortnorm._cli._inputs import fixed_shapes, make_feeds, read_interface
from ortnorm._cli._parser import _shape
from support.tool_models import CASES, norm_model, parse

DECODER = read_interface(
    parse(
        """g (int64[batch, length] input_ids, int64[batch, length] attention_mask, float[batch, 2, past_length, 8] past)
        => (float[batch, 2, past_length, 8] y) { y = Relu(past) }"""
    )
).inputs


def shapes(*arguments, file=None):
    return [array.shape for array in make_feeds(DECODER, list(map(_shape, arguments)), file)[0].values()]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("x=1,3", ("x", (1, 3))),
        ("x:1x3", ("x", (1, 3))),
        ("input:0=[1, 3]", ("input:0", (1, 3))),
        ("1,3", ("", (1, 3))),
        ("scalar=", ("scalar", ())),
    ],
)
def test_shape_spellings(text, want):
    assert _shape(text) == want


def test_defaults_suit_a_language_model():
    assert shapes() == [(1, 64), (1, 64), (1, 2, 0, 8)]
    assert make_feeds(DECODER, [], None)[0]["attention_mask"].all()


def test_sizes_spread_by_name(tmp_path):
    assert shapes("input_ids=3,5") == shapes("batch=3", "length=5") == [(3, 5), (3, 5), (3, 2, 0, 8)]
    np.savez(tmp_path / "in.npz", input_ids=np.ones((3, 5), np.int32))
    assert shapes(file=tmp_path / "in.npz") == shapes("input_ids=3,5")


@pytest.mark.parametrize(
    ("inputs", "want"),
    [
        ("int64[batch, phonemes] input, int64[batch] input_lengths", 64),
        ("float[batch, 80, time] audio_signal, int64[batch] length", 64),
        ("float[1, 30, 8] prompt, float[N, 50, 8] x, int32[N] x_lens", 50),
        ("int64[batch, tokens] ids, int32[1] max_length", 1),
    ],
)
def test_a_length_is_that_of_its_sequence(inputs, want):
    model = parse(f"g ({inputs}) => (float y) {{ y = Constant<value_float=1.0>() }}")
    feeds, _ = make_feeds(read_interface(model).inputs, [], None)
    assert list(feeds.values())[-1].tolist() == [want]


def test_weights_are_not_inputs():
    assert list(make_feeds(read_interface(norm_model(opset=8, ir_version=3)).inputs, [], None)[0]) == ["x"]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("tokens=3", "the inputs are"),
        ("3,5", "needs a name"),
        ("batch=3,5", "it takes one"),
        ("past=1,3,4,8", r"but the model has \[batch, 2, past_length, 8\]"),
        ("length=99999999999", "the limit is"),
    ],
)
def test_bad_shapes(argument, cause):
    with pytest.raises(ValueError, match=cause):
        shapes(argument)


def test_fixed_shapes_are_whole():
    assert fixed_shapes(DECODER, [_shape("past=2,2,4,8"), _shape("length=3")])["input_ids"] == (2, 3)
    with pytest.raises(ValueError, match=r"\[2, length\]; give all its sizes"):
        fixed_shapes(DECODER, [_shape("batch=2")])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"ids": np.ones((1, 2), np.int64)}, "the model's inputs are"),
        ({"input_ids": np.ones((1, 2))}, "as float64, but the model takes int64"),
        ({"input_ids": np.array([[{}]])}, "plain arrays"),
        (None, "not an .npz file"),
    ],
)
def test_bad_files(arrays, cause, tmp_path):
    path = tmp_path / "in.npz"
    path.write_text("words") if arrays is None else np.savez(path, **arrays)
    with pytest.raises(ValueError, match=cause):
        shapes(file=path)


def test_tolerance_follows_the_narrowest_type():
    names = ("gn21_plain", "in_f16", "ln_bf16")
    assert [read_interface(CASES / f"reports/{name}.onnx").tolerance for name in names] == [1e-4, 1e-2, 5e-2]
