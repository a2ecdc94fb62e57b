"""The cost model's choices, on layers like those of real models."""

import itertools

import pytest

from ortnorm.fusion.norm_conv._cost import choose
from ortnorm.fusion.norm_conv._times import Layer, Link, Times


def layer(channels, filters, kernel, size, *, rank=2, stride=1, groups=1, **more):
    state = "candidate" if groups == 1 else "theirs"
    ones = (1,) * rank
    return Layer(
        state,
        channels,
        filters,
        (kernel,) * rank,
        (stride,) * rank,
        ones,
        groups,
        False,
        False,
        1,
        (size,) * rank,
        **more,
    )


def chain(*layers, blocked=True):
    for first, second in itertools.pairwise(layers):
        first.consumers.append(Link(second, blocked))
        second.producers.append(Link(first, blocked))
    layers[0].plain_input = layers[-1].plain_output = True
    return layers


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels", [16, 128, None])
@pytest.mark.parametrize("size", [32, None])
def test_a_layer_between_norms_is_taken(rank, channels, size):
    layers = [layer(channels, channels, 3, size, rank=rank, before=("norm", "silu")) for _ in range(3)]
    assert choose(chain(*layers, blocked=False)) == {}


def test_a_stem_stays_and_the_blocks_after_it_are_taken():
    stem, *_ = layers = chain(layer(3, 64, 7, 112, stride=2), *(layer(64, 64, 3, 56) for _ in range(4)))
    assert choose(layers) == {stem: "onnxruntime's kernel is faster for this shape"}


def test_the_chain_of_a_mobile_net_stays_whole():
    def inverted_residual():
        return layer(24, 144, 1, 56), layer(144, 144, 3, 56, groups=144), layer(144, 24, 1, 56)

    layers = chain(layer(3, 24, 3, 56, stride=2), *inverted_residual(), *inverted_residual())
    left = choose(layers)
    assert [each in left for each in layers] == [each.state == "candidate" for each in layers]


def test_a_pointwise_layer_follows_its_neighbours():
    _, between_ours, _ = ours = chain(layer(64, 64, 3, 56), layer(64, 64, 1, 56), layer(64, 64, 3, 56))
    depthwise = [layer(64, 64, 3, 56, groups=64) for _ in range(2)]
    _, between_theirs, _ = theirs = chain(depthwise[0], layer(64, 64, 1, 56), depthwise[1])
    assert between_ours not in choose(ours)
    assert between_theirs in choose(theirs)


@pytest.mark.parametrize(
    ("given", "per_output"),
    [
        (layer(8, 8, 3, 8), 36 / 16),
        (layer(8, 8, 3, 8, resampling={"upsample": (2, 2), "pads": (1,) * 4}), 25 / 16),
        (layer(8, 8, 3, 8, resampling={"upsample": (3, 3), "pads": (1,) * 4}), 36 / 16),
        (layer(8, 8, 3, 8, is_hand_made=True), 9),
        (layer(8, 8, 7, 10, rank=1), 16 / 5),
        (layer(8, 8, 3, 8, rank=3), 3 * 36 / 16),
        (layer(8, 8, 5, 8, rank=1), 2),
        (layer(8, 8, 3, 8, stride=2), 9),
        (layer(8, 8, 3, 1), 36),
    ],
)
def test_multiplications(given, per_output):
    assert Times(given).multiplications() == per_output * 8 * 8 * given.sizes[0] ** len(given.sizes)
