"""Proves which dynamic sizes in a model are equal.

`analyze` and `Dimensions` are for users. The rest is what the rewriter works with.
"""

from ortnorm.dims._analysis import Analysis
from ortnorm.dims._dimensions import Dimensions, analyze
from ortnorm.dims._facts import PROVED_RANK, Fact, pad, tensor_fact
from ortnorm.dims._sizes import Product, Shape, Size, product, quotient, ratio

__all__ = [
    "PROVED_RANK",
    "Analysis",
    "Dimensions",
    "Fact",
    "Product",
    "Shape",
    "Size",
    "analyze",
    "pad",
    "product",
    "quotient",
    "ratio",
    "tensor_fact",
]
