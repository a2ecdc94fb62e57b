"""Attention in float64, and random calls of it."""

from __future__ import annotations

import numpy as np

from ortnorm._ops import OPS

LOWEST = np.finfo(np.float32).min
Arrays = dict[str, np.ndarray]


def _operand(x: np.ndarray, name: str, a: dict) -> np.ndarray:
    if cut := a[f"{name}_slice"]:
        x = x.take(range(*cut[1:]), cut[0])
    if axes := a[f"{name}_axes"]:
        dropped = [axis for axis in range(x.ndim) if axis not in axes]
        x = x.transpose(*dropped, *axes).reshape([x.shape[axis] for axis in axes])
    repeats = a.get(f"{name}_repeats", 1)
    return x if repeats == 1 else x.repeat(repeats, -3)


@np.errstate(all="ignore")
def oracle(inputs: Arrays, **attributes) -> np.ndarray:
    a = {**OPS["Attention"].attributes, **attributes}
    given = {name: value.astype(np.float64) for name, value in inputs.items()}
    q, k, v = (_operand(given[name.upper()], name, a) for name in "qkv")
    s = q @ k.swapaxes(-1, -2) * a["scale"] + given.get("bias", 0)
    if "condition" in given:
        s = np.where(given["condition"] == a["fill_where"], given["fill"].item(), s)
    s = s + given.get("mask", 0)
    s = np.where(np.isinf(s.astype(np.float32)), s * np.inf, s)  # Twice the lowest float32 is -inf.
    powers = np.exp(s - s.max(-1, keepdims=True, initial=-np.inf))
    p = powers / powers.sum(-1, keepdims=True)
    y = (np.where(np.isnan(p), 0, p) if a["nan_to_zero"] else p) @ v
    return y.transpose(a["y_axes"] or range(y.ndim))


def plain_call(batch: tuple[int, ...], queries: int, keys: int, depth: int, width: int, dtype=np.float32) -> Arrays:
    """Q, K and V, whose scores have a deviation of 1."""
    rng = np.random.default_rng(0)
    shapes = {"Q": (queries, depth), "K": (keys, depth), "V": (keys, width)}
    deviations = {"Q": depth**-0.5, "K": 1, "V": 1}
    return {name: rng.normal(0, deviations[name], (*batch, *shape)).astype(dtype) for name, shape in shapes.items()}


def random_call(seed: int, dtype=np.float32, small: bool = False) -> tuple[Arrays, dict]:
    """Inputs by name, and attributes."""
    rng = np.random.default_rng(seed)

    def size(*limits: int) -> int:
        return int(rng.integers(1, 1 + (6 if small else rng.choice(limits))))

    def chance(probability: float = 0.5) -> bool:
        return bool(rng.random() < probability)

    def stored(name: str, shape: list[int]) -> np.ndarray:
        """An input from which the attributes make an operand of that shape."""
        if name != "q" and len(shape) > 2 and chance():
            repeats = attributes[f"{name}_repeats"] = int(rng.choice([n for n in range(1, 7) if shape[-3] % n == 0]))
            shape[-3] //= repeats
        if chance(0.7):
            rank, shape = len(shape), shape + [1] * rng.integers(3)
            places = rng.permutation(len(shape))
            attributes[f"{name}_axes"] = places[:rank].tolist()
            shape = [shape[axis] for axis in np.argsort(places)]
        if chance(0.4):
            axis, start, rest = (int(rng.integers(limit)) for limit in (len(shape), 3, 3))
            attributes[f"{name}_slice"] = [axis, start, start + shape[axis]]
            shape[axis] += start + rest
        return rng.standard_normal(shape).astype(dtype)

    def like_scores() -> list[int]:
        shape = [*batch, queries, keys]
        return [1 if chance(0.3) else n for n in shape[rng.integers(len(shape)) if chance() else 0 :]]

    batch = [[], [size(6)], [size(2), int(rng.choice([1, 2, 4, 6]))], [2, size(2), 2]][rng.integers(4)]
    queries, keys, depth, width = size(4, 20, 70), size(4, 40, 140, 500), size(8, 80), size(8, 80)
    attributes: dict = {"scale": float(np.float32(rng.choice([1, 2, -1]) * depth**-0.5))}
    matrices = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width)}
    inputs = {
        name.upper(): stored(name, [*(1 if chance(0.15) else n for n in batch), *matrix])
        for name, matrix in matrices.items()
    }
    # float16's lowest would leave a wholly masked row's scores with few digits, rather than none.
    floors = [-np.inf, LOWEST] if dtype == np.float32 else [-np.inf]
    if chance(0.4):
        inputs["bias"] = rng.standard_normal(like_scores()).astype(dtype)
    if chance(0.4):
        attributes["fill_where"] = int(chance())
        inputs["condition"] = rng.random(like_scores()) < 0.5
        inputs["fill"] = np.full([1] * rng.integers(2), rng.choice([*floors, -2.5]), dtype)
    if chance(0.4):
        shape = like_scores()
        inputs["mask"] = np.where(rng.random(shape) < 0.3, rng.choice(floors), rng.integers(2, size=shape)).astype(
            dtype
        )
    if chance(0.4):
        attributes["nan_to_zero"] = 1
    if chance():
        attributes["y_axes"] = rng.permutation(len(batch) + 2).tolist()
    return inputs, attributes
