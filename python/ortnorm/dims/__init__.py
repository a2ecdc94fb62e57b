"""Proves which dynamic sizes in a model are equal."""

from ortnorm.dims._dimensions import Dimensions, analyze

__all__ = ["Dimensions", "analyze"]
