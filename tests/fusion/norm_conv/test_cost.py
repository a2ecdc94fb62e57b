"""The cost model's choices, on layers like those of real models."""

import itertools

import pytest

from ortnorm.fusion.norm_conv.cost import choose
from ortnorm.fusion.norm_conv.cost._shape import Shape
from ortnorm.fusion.norm_conv.cost._stock import stock_counts
from ortnorm.fusion.norm_conv.cost._times import Layer, Link


def layer(channels, filters, kernel, size, *, rank=2, stride=1, groups=1, state="candidate", **more):
    lists = ((value,) * rank for value in (kernel, stride, 1))
    pads = (kernel // 2,) * 2 * rank
    return Layer(state, channels, filters, *lists, groups, False, 1, (size,) * rank, pads, **more)


def chain(*layers, blocked=True):
    for first, second in itertools.pairwise(layers):
        first.consumers.append(Link(second, blocked))
        second.producers.append(Link(first, blocked))
    layers[0].plain_input = layers[-1].plain_output = True
    return layers


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels", [32, 128, 512, 1280, None])
@pytest.mark.parametrize("size", [256, None])
def test_a_layer_between_norms_is_taken(rank, channels, size):
    layers = [layer(channels, channels, 3, size, rank=rank, before=("norm", "silu")) for _ in range(8)]
    assert choose(chain(*layers, blocked=False)) == {}


@pytest.mark.parametrize(("count", "is_taken"), [(1, False), (8, True)])
def test_small_layers_must_together_pay_for_entering_our_code(count, is_taken):
    layers = [layer(32, 32, 3, 256, rank=1, before=("norm", "silu")) for _ in range(count)]
    assert (choose(chain(*layers, blocked=False)) == {}) == is_taken


@pytest.mark.parametrize(("is_fast", "size", "is_taken"), [(False, 14, False), (True, 14, True), (True, 2, False)])
def test_pointwise_layers_gain_in_fast_precision_alone(is_fast, size, is_taken):
    assert (choose(chain(*(layer(384, 384, 1, size, is_fast=is_fast) for _ in range(6)))) == {}) == is_taken


@pytest.mark.parametrize("is_alone", [True, False])
def test_layers_that_lose_without_int16_are_taken_only_where_the_model_does_not(is_alone):
    pointwise = [layer(256, 256, 1, 7, is_fast=True) for _ in range(6)]
    others = [] if is_alone else [layer(256, 256, 3, 28, is_fast=True)]
    assert choose(chain(*others, *pointwise)).keys() == ({*pointwise} if is_alone else set())


def test_a_stem_stays_and_the_blocks_after_it_are_taken():
    stem, *_ = layers = chain(layer(3, 64, 7, 112, stride=2), *(layer(64, 64, 3, 56) for _ in range(4)))
    assert choose(layers) == {stem: "onnxruntime's kernel is faster for this shape"}


def test_the_chain_of_a_mobile_net_stays_whole():
    def inverted_residual():
        return layer(24, 144, 1, 56), layer(144, 144, 3, 56, groups=144), layer(144, 24, 1, 56)

    layers = chain(layer(3, 24, 3, 56, stride=2), *inverted_residual(), *inverted_residual())
    assert choose(layers).keys() == {*layers}


@pytest.mark.parametrize(("size", "is_taken"), [(4, False), (64, True)])
def test_weights_that_change_are_packed_only_for_many_outputs(size, is_taken):
    assert (choose(chain(layer(256, 256, 3, size, is_fixed=False))) == {}) == is_taken


@pytest.mark.parametrize(("size", "is_taken"), [(2, False), (8, True)])
def test_a_transposed_layer_on_one_place_is_a_matrix_vector_product_for_onnxruntime(size, is_taken):
    layers = [Layer("candidate", 2048, 32, (2,), (2,), (1,), 1, True, 2, (size,)) for _ in range(4)]
    assert (choose(chain(*layers, blocked=False)) == {}) == is_taken


def test_onnxruntime_unfolds_no_rows_for_a_pointwise_layer_in_three_dimensions():
    volume, line = (Shape(512, 1, 1, *[(1,) * len(s)] * 3, (0, 0) * len(s), False, 8, s) for s in ((4, 4, 4), (64,)))
    assert stock_counts(volume, 8)[1] == stock_counts(line, 8)[1]


def test_a_gain_that_a_second_thread_would_undo_is_left(monkeypatch):
    layers = chain(
        *[
            layer(32, 32, kernel, 20, state=state)
            for _ in range(4)
            for kernel, state in ((1, "theirs"), (3, "candidate"))
        ]
    )
    assert choose(layers)
    monkeypatch.setattr("ortnorm.fusion.norm_conv.cost._choice._THREADS", (1,))
    assert choose(layers) == {}


def test_a_pointwise_layer_follows_its_neighbours():
    _, between_ours, _ = ours = chain(layer(32, 32, 3, 112), layer(32, 32, 1, 112), layer(32, 32, 3, 112))
    depthwise = [layer(32, 32, 3, 112, groups=32, state="theirs") for _ in range(2)]
    _, between_theirs, _ = theirs = chain(depthwise[0], layer(32, 32, 1, 112), depthwise[1])
    assert between_ours not in choose(ours)
    assert between_theirs in choose(theirs)


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "kernel", "stride", "sizes", "algorithm"),
    [
        (128, 128, 1, 3, 1, (32, 32), "winograd"),
        (128, 128, 1, 3, 2, (80, 80), "winograd"),
        (512, 512, 1, 3, 1, (1, 1), "indirect"),
        (960, 240, 1, 1, 1, (1, 1), "pointwise"),
        (3, 32, 1, 3, 2, (224, 224), "planar"),
        (1, 1, 1, 1023, 1, (16000,), "planar"),
        (144, 144, 144, 3, 1, (56, 56), "depthwise"),
        (960, 960, 960, 5, 1, (2, 2), "grouped"),
    ],
)
@pytest.mark.parametrize("lanes", [8, 16])
def test_the_kernel_s_algorithm_follows_the_sizes(channels, filters, groups, kernel, stride, sizes, algorithm, lanes):
    lists = ((value,) * len(sizes) for value in (kernel, stride, 1))
    shape = Shape(channels, filters, groups, *lists, (kernel // 2,) * 2 * len(sizes), False, 1, sizes)
    assert shape.estimates(lanes)[0].algorithm == algorithm
    assert "winograd" not in [each.algorithm for each in shape.estimates(lanes, is_hand_made=True)]


@pytest.mark.parametrize("is_rectified", [False, True])
def test_wide_pointwise_layers_gain_after_a_relu(is_rectified, monkeypatch):
    monkeypatch.setattr("ortnorm.fusion.norm_conv.cost._choice._LANES", (8,))
    assert (choose(chain(*(layer(512, 512, 1, 14, is_rectified=is_rectified) for _ in range(6)))) == {}) == is_rectified


def test_winograd_s_algorithm_is_not_for_samples_that_each_transform_the_weights():
    estimates = Shape(512, 512, 1, (7,), (1,), (1,), (3, 3), False, 16, (8,)).estimates(8)
    assert estimates[0].algorithm == "indirect"


def test_a_batch_of_tiny_planes_reads_its_weights_once():
    assert (
        Shape(1680, 560, 1, (1, 1), (1, 1), (1, 1), (0,) * 4, False, 2, (2, 2)).estimates(8)[0].algorithm == "indirect"
    )


def test_tiny_strided_planes_take_longer_to_stage_than_onnxruntime_to_sum():
    layers = [Layer("candidate", 1, 1, (7, 7), (2, 2), (1, 1), 1, False, 256, (4, 4), (3,) * 4) for _ in range(12)]
    assert choose(chain(*layers)).keys() == {*layers}


@pytest.mark.parametrize(("count", "is_taken"), [(1, False), (12, True)])
def test_a_modest_gain_must_rest_on_several_layers(count, is_taken):
    layers = [layer(256, 256, 1, 4000, rank=1, after=("gelu",)) for _ in range(count)]
    assert (choose(chain(*layers, blocked=False)) == {}) == is_taken
