"""Decides which convolutions become ours. It sees plain descriptions, and nothing of the graph.

Our kernel reads and writes plain NCHW. onnxruntime runs 2-D convolutions, and some ops between them, in a
blocked layout, and reorders a tensor wherever it passes from one layout to the other. So a choice for one layer changes
what its neighbours cost, and the time to minimize is the whole model's.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence

from ortnorm.fusion.norm_conv.cost._times import IN_MODELS, Conditions, Layer, Link, Times

# A smaller estimate is within its own error: that share of the time of all convolutions, and those nanoseconds.
_LEAST_GAIN = 0.03
_DOUBT = 10_000
_LAYER_DOUBT = 0.15  # One layer's estimate errs by about this share. Those of many cancel.
# The gain is the mean over these. Estimates are cautious, so one of them may show a slight loss.
_THREADS = (1, 2)
_LANES = (8, 16)
_SLIGHT_LOSS = 0.01
# On a small input it must not lose. But one that gains much may lose a little there, and then counts for half.
# In fast precision it may lose as little on AVX2 processors whose int16 is no faster.
_LARGE_GAIN, _SMALL_LOSS = 0.2, 0.04
_MAX_SWEEPS = 8  # Two or three settle it. The bound keeps the time linear.


def choose(layers: Sequence[Layer]) -> dict[Layer, str]:
    """The reason for each candidate that is left to onnxruntime. `layers` is in graph order."""
    judge = _Judge(layers, [Conditions(lanes, threads) for lanes in _LANES for threads in _THREADS])
    choices = judge.search()
    if any(layer.is_fast for layer in layers):
        unrounded = _Judge(layers, [Conditions(_LANES[0], threads, rounds=False) for threads in _THREADS])
        choices = [choice for choice in choices + unrounded.search() if unrounded.worst_loss(choice) <= _SMALL_LOSS]
    models = judge.usual
    best = max(choices, key=judge.worth, default=models[0].fixed)
    ours = best if judge.worth(best) >= _LEAST_GAIN else models[0].fixed
    return {
        layer: "onnxruntime's kernel is faster for this shape"
        if any(model.extra[layer] > model.conversions(layer, ours) for model in models)
        else "leaving onnxruntime's blocked layout for it would cost more than it gains"
        for layer in models[0].extra
        if layer not in ours
    }


class _Judge:
    """The estimates of a model for each vector width, number of threads and size of input."""

    def __init__(self, layers: Sequence[Layer], conditions: Sequence[Conditions]) -> None:
        self.usual = [_Model(layers, each) for each in conditions]
        is_dynamic = any(None in layer.sizes or not layer.sizes for layer in layers if layer.state != "pool")
        small = [each._replace(is_small=True) for each in conditions if is_dynamic and each.lanes == _LANES[0]]
        self._small = [_Model(layers, each) for each in small]

    def search(self) -> list[set[Layer]]:
        usual, small = self.usual, self._small
        candidates = list(usual[0].extra)
        aims = [*([model] for model in usual), *([model, each] for model, each in zip(usual, small, strict=False))]
        aims += [[usual[0], *small, *small]] if small else []  # This one weighs small inputs most.
        # A search ends in a local optimum, so it starts from either side.
        return [
            _improve(aim, start)
            for aim in aims
            for start in (
                [layer for layer in candidates if sum(each.extra[layer] / each.stock for each in aim) < 0],
                candidates,
            )
        ]

    def worth(self, choice: set[Layer]) -> float:
        gains = [model.sure_gain(choice) - _LAYER_DOUBT * model.concentration(choice) for model in self.usual]
        loss = max((-model.sure_gain(choice) for model in self._small), default=0)
        if min(gains) < -_SLIGHT_LOSS or loss > (_SMALL_LOSS if min(gains) > _LARGE_GAIN else 0):
            return 0
        return statistics.fmean(gains) / (2 if loss > 0 else 1)

    def worst_loss(self, choice: set[Layer]) -> float:
        return max(-model.sure_gain(choice) for model in (*self.usual, *self._small))


def _improve(models: Sequence[_Model], start: Iterable[Layer]) -> set[Layer]:
    """Moves runs of layers to the other side, while that adds to the models' gains together."""
    ours = models[0].fixed | {*start}

    def move(layer: Layer) -> float:
        """Returns the time that this adds."""
        before = sum(model.share_around(layer, ours) for model in models)
        ours.symmetric_difference_update({layer})
        return sum(model.share_around(layer, ours) for model in models) - before

    for _ in range(_MAX_SWEEPS):
        before = ours.copy()
        for side in (True, False):
            alone = {}
            for layer in models[0].extra:
                if (layer in ours) == side:
                    alone[layer] = move(layer)
                    ours ^= {layer}
            # As in Kadane's algorithm: a run that has not paid yet goes on for as long as a new one would cost more.
            run: set[Layer] = set()
            added = 0.0
            for layer, time in alone.items():
                added += move(layer)
                if run and added >= time:
                    ours ^= {*run, layer}
                    run, added = set(), move(layer)
                run.add(layer)
                if added < 0:
                    run, added = set(), 0.0
            ours ^= run
        if ours == before:
            break
    return ours


class _Model:
    def __init__(self, layers: Sequence[Layer], conditions: Conditions) -> None:
        self._times = {layer: Times(layer, conditions) for layer in layers}
        self.fixed = {layer for layer in layers if layer.state == "ours"}
        self._entry = 0 if self.fixed else IN_MODELS[conditions.threads].entry
        self.stock = sum(times.stock for times in self._times.values())
        self.extra = {layer: times.extra for layer, times in self._times.items() if layer.state == "candidate"}
        """How much longer each candidate takes as ours, conversions apart."""
        self._affected = {layer: {layer: None} for layer in layers}  # Ordered, so that sums round alike in every run.
        for layer in layers:
            for other in (*(link.layer for link in (*layer.producers, *layer.consumers)), *layer.block_mates):
                self._affected[other][layer] = None

    def gain(self, ours: set[Layer]) -> float:
        """As a share of the time of all convolutions."""
        saved = self._time_of(self._times, self.fixed) - self._time_of(self._times, ours)
        return (saved - bool(ours) * self._entry) / self.stock

    def sure_gain(self, ours: set[Layer]) -> float:
        return self.gain(ours) - _DOUBT / self.stock

    def concentration(self, ours: set[Layer]) -> float:
        """1 if one candidate takes all the time, and 1/n for n equal ones."""
        return sum((self._times[layer].stock / self.stock) ** 2 for layer in self.extra if layer in ours)

    def share_around(self, layer: Layer, ours: set[Layer]) -> float:
        """The time of all that depends on who runs `layer`."""
        return self._time_of(self._affected[layer], ours) / self.stock

    def conversions(self, layer: Layer, ours: set[Layer]) -> float:
        """The reorders around a layer that onnxruntime runs."""
        times = self._times[layer]
        if layer in ours or not times.has_own_layout:
            return 0

        def stays(link: Link) -> bool:
            return link.blocked and link.layer not in ours and self._times[link.layer].has_own_layout

        enters = layer.plain_input or not all(map(stays, layer.producers))
        exits = layer.plain_output or not all(map(stays, layer.consumers))
        return enters * times.convert_input + exits * times.convert_output

    def _time_of(self, layers: Iterable[Layer], ours: set[Layer]) -> float:
        return sum(self._as_ours(layer, ours) if layer in ours else self.conversions(layer, ours) for layer in layers)

    def _as_ours(self, layer: Layer, ours: set[Layer]) -> float:
        follows_theirs = any(link.layer not in ours for link in layer.producers)
        is_kept = bool(layer.block_mates) and ours.issuperset(layer.block_mates)
        times = self._times[layer]
        return self.extra.get(layer, 0) + (times.handover if follows_theirs else -times.gate) - is_kept * times.kept
