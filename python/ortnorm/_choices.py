"""What the user asks of a rewrite, and what the rewrite then does. `patch` imports this, so it stays light."""

from __future__ import annotations

from typing import NamedTuple

__all__ = ["Choices", "Settings"]


class Settings(NamedTuple):
    """The arguments of one rewrite."""

    convolutions: bool
    matmuls: bool
    for_gpu: bool


class Choices(NamedTuple):
    """The public keywords. None is a choice that was left open."""

    convolutions: bool | None = None
    matmuls: bool | None = None

    @property
    def need_the_cpu(self) -> bool:
        """Whether they ask for nodes that only the CPU runs."""
        return bool(self.convolutions or self.matmuls)

    def over(self, others: Choices) -> Choices:
        """These, with each open one taken from `others`."""
        return Choices(*(other if own is None else own for own, other in zip(self, others, strict=True)))

    def settle(self, *, for_gpu: bool = False, prepacks: bool = True) -> Settings:
        """Open choices are on, except that `matmuls` follows `convolutions`.

        Args:
            for_gpu: Turns both off, whatever was chosen.
            prepacks: Whether onnxruntime would pack a product's weights. If not, processes share one mapped copy,
                and each would pay for our packed one.
        """
        convolutions = self.convolutions is None or bool(self.convolutions)
        matmuls = (convolutions and prepacks) if self.matmuls is None else bool(self.matmuls)
        return Settings(convolutions and not for_gpu, matmuls and not for_gpu, for_gpu)
