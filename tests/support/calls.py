"""Random calls of the textbook norms, over every slot, attribute, type and layout."""

import math

import numpy as np

from ortnorm._ops import ACTIVATIONS
from reference import FLOATS

NORMS = ["GroupNorm", "ConcatGroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "BatchNorm", "ConcatBatchNorm"]
# Around the vector widths, and the sizes at which the walks change their ways.
_SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 49, 64, 100, 257, 600, 1100, 2100, 4500, 20000]


def random_call(op, rng, limit):
    """Inputs by name, the outputs wanted, and attributes. X has at most about `limit` elements."""

    def pick(options):
        return options[rng.integers(len(options))]

    def chance(probability=0.3):
        return rng.random() < probability

    def array(shape, dtype=None):
        return np.asarray(rng.standard_normal(shape)).astype(dtype or pick(FLOATS))

    def thinned(shape):
        """A shape that broadcasts to `shape`."""
        return [1 if chance(0.4) else size for size in shape[pick([0, 0, rng.integers(len(shape) + 1)]) :]]

    by_axis, joined = op in ("LayerNorm", "RMSNorm"), op.startswith("Concat")
    rank = rng.integers(1 if by_axis or op == "BatchNorm" else 2, 6)
    shape = [1] * rank
    for axis in rng.permutation(rank):
        shape[axis] = pick([size for size in _SIZES if size * math.prod(shape) <= limit])
    dtype = pick(FLOATS)
    attributes = {"activation": pick(ACTIVATIONS), "alpha": 0.25, "epsilon": pick([2**-17, 0.5])}
    inputs, outputs = {}, ["Y"]
    if by_axis:
        axis = int(rng.integers(-rank, rank))
        attributes.update(axis=axis, single_axis=int(chance()))
        plain = [shape[axis], *[1] * (rank - 1 - axis % rank)] if attributes["single_axis"] else shape[axis:]
        weights = {name: thinned(shape) if chance() else plain for name in ("scale", "bias") if chance(0.7)}
        weights.update({name: thinned(shape) for name in ("mod_scale", "mod_bias") if chance(0.2)})
        outputs += [name for name in ("Mean", "InvStdDev") if op == "LayerNorm" and chance()]
    else:
        attributes["channels_last"] = int(chance(0.4))
        axis = rank - 1 if attributes["channels_last"] else 1
        channels = shape[axis] if rank > 1 else 1
        weights = {name: [channels] for name in ("scale", "bias") if "Batch" in op or chance(0.7)}
        per_sample = [size if index in (0, axis) else 1 for index, size in enumerate(shape)]
        weights.update({name: thinned(per_sample) for name in ("mod_scale", "mod_bias") if chance(0.2)})
        if "Group" in op:
            attributes["num_groups"] = pick([count for count in range(1, channels + 1) if channels % count == 0])
        if "Batch" in op:
            inputs["mean"] = array(channels)
            inputs["var"] = rng.uniform(0.1, 2, channels).astype(inputs["mean"].dtype)
            attributes.update(training_mode=int(chance(0.4)), momentum=0.75)
            outputs += [name for name in ("running_mean", "running_var") if attributes["training_mode"] and chance(0.7)]
    inputs.update({name: array(size) for name, size in weights.items()})
    inputs.update({name: array(pick([shape, thinned(shape)]), dtype) for name in ("skip", "skip_bias") if chance(0.25)})
    inputs["X"] = (rng.standard_normal(shape) * pick([0.5, 1, 20]) + pick([0, 0, 1, -40])).astype(dtype)
    if joined:
        cuts = sorted(rng.integers(0, channels + 1, rng.integers(1, 4)))
        inputs["X"], *inputs["more"] = np.split(inputs["X"], cuts, axis)
    elif "skip" in inputs and chance():
        inputs["X"], inputs["skip"] = inputs["skip"], inputs["X"]
    return inputs, outputs + ["Sum"] * chance(), attributes
