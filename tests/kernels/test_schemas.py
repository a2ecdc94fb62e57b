"""The schemas and the validation of attributes, as Python reads them from the library."""

import numpy as np
import pytest

from ortnorm import _core
from support.conv import CONVS
from support.matmul import MATMULS

SCHEMAS = {(schema["domain"], schema["name"]): schema for schema in _core.schemas()}


def test_slots_say_what_is_optional_and_variadic():
    inputs = SCHEMAS["ai.ortnorm", "ConcatBatchNorm"]["inputs"]
    assert [slot["name"] for slot in inputs if slot["optional"]] == ["skip", "skip_bias", "mod_scale", "mod_bias"]
    assert [slot["name"] for slot in inputs if slot["variadic"]] == ["more"]


@pytest.mark.parametrize(("domain", "op"), SCHEMAS)
def test_defaults_are_canonical_and_of_the_declared_type(domain, op):
    attributes = SCHEMAS[domain, op]["attributes"]
    required = {attribute["name"]: 2 for attribute in attributes if attribute["required"]}
    defaults = {attribute["name"]: attribute["default"] for attribute in attributes}
    assert _core.attributes(op, required, domain) == defaults | required
    given = {name: value for name, value in (defaults | required).items() if value is not None}
    assert _core.attributes(op, given, domain) == defaults | required
    kinds = {"INT": int, "FLOAT": float, "STRING": str, "INTS": list}
    assert all(type(given[a["name"]]) is kinds[a["type"]] for a in attributes if a["name"] in given)


@pytest.mark.parametrize(
    ("name", "given", "canonical"),
    [
        ("activation", "Swish", "silu"),
        ("activation", b"LeakyRelu", "leaky_relu"),
        ("activation", "", "none"),
        ("activation", 1, "silu"),
        ("epsilon", 1, 1.0),
    ],
)
def test_other_spellings(name, given, canonical):
    value = _core.attributes("LayerNorm", {name: given, "unknown": object()})[name]
    assert (value, type(value)) == (canonical, type(canonical))


@pytest.mark.parametrize(
    ("name", "given", "error", "message"),
    [
        ("activation", "tanh?", ValueError, r"activation is 'tanh\?', but it must be none"),
        ("activation", b"\xff", ValueError, "but it must be none"),
        ("epsilon", -1.0, ValueError, "epsilon is -1, but it must not be negative"),
        ("epsilon", [0.5], TypeError, "epsilon is empty or of another type, but it must be a number"),
        ("axis", 1.0, TypeError, "axis is 1, but it must be an integer"),
        ("axis", (1, 2), TypeError, r"axis is \[1,2\], but it must be an integer"),
        ("axis", np.zeros((1, 1)), TypeError, "but it must be an integer"),
        ("single_axis", 2, ValueError, "single_axis is 2, but it must be 0 or 1"),
    ],
)
def test_refusals_name_the_op_the_value_and_the_rule(name, given, error, message):
    with pytest.raises(error, match=f"^LayerNorm: .*{message}"):
        _core.attributes("LayerNorm", {name: given})


def test_the_ops_that_multiply_take_a_precision():
    takers = {op for (_, op), schema in SCHEMAS.items() if "precision" in [a["name"] for a in schema["attributes"]]}
    assert takers == {*MATMULS, *CONVS, "InvertedResidual", "Attention"}
    for op in takers:
        assert _core.attributes(op, {"num_groups": 2})["precision"] == "full"
        with pytest.raises(ValueError, match=f"^{op}: precision is 'turbo', but it must be"):
            _core.attributes(op, {"num_groups": 2, "precision": "turbo"})


def test_a_missing_attribute_and_an_unknown_op():
    with pytest.raises(ValueError, match="GroupNorm: num_groups is missing"):
        _core.attributes("GroupNorm", {})
    with pytest.raises(ValueError, match="there is no operator 'Norm'"):
        _core.attributes("Norm", {})
