"""Which elements a norm pools, and which of our ops pool the same."""

from ortnorm.fusion.norm.classify import runs
from ortnorm.fusion.norm.classify._core import (
    Attributes,
    Core,
    Family,
    Form,
    Parameter,
    broadcast_parameter,
    channel_form,
    forms,
    group_runs,
    layer_form,
)

__all__ = [
    "Attributes",
    "Core",
    "Family",
    "Form",
    "Parameter",
    "broadcast_parameter",
    "channel_form",
    "forms",
    "group_runs",
    "layer_form",
    "runs",
]
