"""What the user asks of a rewrite, and what the rewrite then does. `patch` imports this, so it stays light."""

from __future__ import annotations

from typing import Literal, NamedTuple

__all__ = ["PRECISIONS", "Choices", "Precision", "Settings", "checked_precision"]

Precision = Literal["full", "fast"]
PRECISIONS: tuple[Precision, ...] = ("full", "fast")


def checked_precision(value: object) -> Precision | None:
    if value is None:
        return None
    for precision in PRECISIONS:
        if isinstance(value, str) and value == precision:
            return precision
    raise ValueError(f"precision is {value!r}, but it must be 'full' or 'fast'")


class Settings(NamedTuple):
    """The arguments of one rewrite."""

    convolutions: bool
    matmuls: bool
    for_gpu: bool
    precision: Precision | None = None
    """None leaves each node that the model has already as it is, and makes new ones in full precision."""


class Choices(NamedTuple):
    """The public keywords. None is a choice that was left open."""

    convolutions: bool | None = None
    matmuls: bool | None = None
    precision: Precision | None = None

    @property
    def need_the_cpu(self) -> bool:
        """Whether they ask for nodes that only the CPU runs."""
        return bool(self.convolutions or self.matmuls)

    def over(self, others: Choices) -> Choices:
        """These, with each open one taken from `others`."""
        return others._replace(**{name: own for name, own in self._asdict().items() if own is not None})

    def settle(self, *, for_gpu: bool = False, prepacks: bool = True) -> Settings:
        """Open choices are on, except that `matmuls` follows `convolutions`. An open precision stays open.

        Args:
            for_gpu: Turns those two off, whatever was chosen.
            prepacks: Whether onnxruntime would pack a product's weights. If not, processes share one mapped copy,
                and each would pay for our packed one.
        """
        convolutions = self.convolutions is None or bool(self.convolutions)
        matmuls = (convolutions and prepacks) if self.matmuls is None else bool(self.matmuls)
        return Settings(convolutions and not for_gpu, matmuls and not for_gpu, for_gpu, self.precision)
