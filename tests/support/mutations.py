"""Mutated ONNX files through `optimize`: a one-line refusal or a right result, never a crash or a hang.

    python tests/support/mutations.py FIRST_SEED COUNT [FOLDER]

prints each finding, saves its mutant in FOLDER, and ends with the count of each outcome as JSON. Each mutant gets a
process of its own, with caps on time and memory, since stock onnxruntime crashes on some of them.
"""

import json
import os
import random
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ortnorm
from ortnorm._cli._compare import difference
from ortnorm._errors import ModelError
from ortnorm._files import _protos

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*/*.onnx"))
GOOD = ("refused", "accepted", "compared")
SECONDS, BYTES = 30, 8 << 30

INTS = (-(2**63), -(2**31), -5, -2, -1, 0, 1, 2, 3, 4, 10, 16, 2**31, 2**40, 2**63 - 1)
FLOATS = (-1.0, 0.0, 1e-30, 0.5, 1.0, 2.0, 3.0, 1e3, 1e30, float("inf"), float("nan"))
OPS = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Concat", "Expand", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"),
    *("Sqrt", "Reciprocal", "Neg", "Relu", "Sigmoid", "Tanh", "Identity", "Shape", "Transpose", "ConstantOfShape"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "InstanceNormalization", "LayerNormalization", "BatchNormalization"),
)


def mutate_bytes(content: bytes, rng: random.Random) -> bytes:
    start = rng.randrange(len(content))
    end = start + rng.choice((1, 1, 1, 2, 8, 64))
    middle = rng.choice((rng.randbytes(end - start), bytes([content[start] ^ 1 << rng.randrange(8)]), b""))
    return content[:start] + middle + (content[end:] if rng.random() < 0.95 else b"")


def mutate_node(model: onnx.ModelProto, rng: random.Random) -> None:
    graph = model.graph
    index = rng.randrange(len(graph.node))
    node = graph.node[index]
    earlier = [value.name for value in (*graph.input, *graph.initializer)]
    earlier += [name for other in graph.node[:index] for name in other.output]
    match rng.randrange(9):
        case 0:
            node.op_type = rng.choice(OPS)
        case 1:
            node.input.reverse()
        case 2 | 3:
            node.input[rng.randrange(len(node.input))] = rng.choice([*earlier, "", *node.output])
        case 4:
            del node.input[-1]
        case 5:
            node.input.append(rng.choice(earlier))
        case 6:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))
        case 7:
            graph.output.add(name=node.output[0])
        case 8:
            node.output.insert(rng.randrange(2), rng.choice(("", "extra")))


def mutate_attribute(model: onnx.ModelProto, rng: random.Random) -> None:
    node = rng.choice([node for node in model.graph.node if node.attribute])
    attribute = rng.choice(node.attribute)
    integers = [rng.choice(INTS) for _ in range(rng.randrange(4))]
    values = {attribute.INT: rng.choice(INTS), attribute.FLOAT: rng.choice(FLOATS), attribute.STRING: "\xff"}
    if rng.random() < 0.2:
        node.attribute.remove(attribute)
    elif attribute.type in values and rng.random() < 0.9:
        attribute.CopyFrom(helper.make_attribute(attribute.name, values[attribute.type]))
    else:
        attribute.CopyFrom(helper.make_attribute(attribute.name, integers, attr_type=attribute.INTS))


def mutate_constant(model: onnx.ModelProto, rng: random.Random) -> None:
    held = [attribute.t for node in model.graph.node for attribute in node.attribute if attribute.HasField("t")]
    tensor = rng.choice([*model.graph.initializer, *held])
    array = numpy_helper.to_array(tensor).copy()
    match rng.randrange(8):
        case 0 | 1 | 2:
            value = rng.choice(INTS if array.dtype.kind == "i" else FLOATS)
            array.flat[rng.randrange(array.size or 1)] = np.array(value).astype(array.dtype)
        case 3:
            array = np.expand_dims(array, rng.choice((0, -1)))
        case 4:
            array = array.ravel()[: rng.choice((0, 1, -1, None))]
        case 5:
            array = np.stack([array, array])
        case 6:
            array = array.astype(rng.choice((np.float16, np.float64, np.int32, np.int64, np.bool_)))
        case 7:
            model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def mutate_declaration(model: onnx.ModelProto, rng: random.Random) -> None:
    graph = model.graph
    declared = rng.choice([*graph.input, *graph.output, *graph.value_info[:2]]).type.tensor_type
    match rng.randrange(6):
        case 0:
            declared.ClearField("shape")
        case 1:
            rng.choice(declared.shape.dim).dim_value = rng.choice(INTS)
        case 2:
            rng.choice(declared.shape.dim).dim_param = rng.choice(("n", "", "n*n", "1/0"))
        case 3:
            declared.elem_type = rng.randrange(30)
        case 4:
            rng.choice(model.opset_import).version = rng.randrange(30)
        case 5:
            model.ir_version = rng.randrange(12)


def mutant(seed: int) -> tuple[Path, bytes]:
    rng = random.Random(seed)
    case = rng.choice(CASES)
    model = onnx.load(case)
    if rng.random() < 0.15:
        model = ortnorm.optimize(model).model
    if rng.random() < 0.2:
        return case, mutate_bytes(model.SerializeToString(), rng)
    if rng.random() < 0.7:
        model.graph.ClearField("value_info")  # It would contradict most mutations, and the runtime refuse them.
    left = rng.choice((1, 1, 1, 2, 3))
    while left:
        try:
            rng.choice((mutate_node, mutate_node, mutate_attribute, mutate_constant, mutate_declaration))(model, rng)
            left -= 1
        except (IndexError, ValueError, OverflowError):  # The model has nothing of that kind.
            continue
    return case, model.SerializeToString()


def run(model: bytes, case: Path, *, plugin: bool) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with np.load(case.with_suffix(".npz")) as stored:
        feeds = {key[5:]: stored[key] for key in stored if key.startswith("0/in/")}
    session = onnxruntime.InferenceSession(model, ortnorm.register(options) if plugin else options, enable_fallback=0)
    return session.run(None, feeds)


def weights(model: bytes) -> list[np.ndarray]:
    tensors = _protos.tensors(onnx.ModelProto.FromString(model))
    return [array for array in map(numpy_helper.to_array, tensors) if array.dtype.kind == "f"]


def is_valid(model: bytes) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return False
    return True


def judge(case: Path, content: bytes, tell: Callable[[str], None]) -> None:
    """Tells what the outcome is if the process ends now, before each step."""
    tell("optimize crashed or hung")
    try:
        optimized, report = ortnorm.optimize(content)
    except ModelError as error:
        return tell("refused" if str(error).isprintable() else f"the message is not one line: {error!r}")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return tell(f"optimize raised {error!r:.200} at {Path(place.filename).name}:{place.lineno}")

    tell("accepted")
    # In reports/, stock onnxruntime is no oracle. Nor is it for a model whose functions stand for our ops.
    if not report.changed or case.parent.name != "exports" or b"ai.ortnorm" in content:
        return None
    want = run(content, case, plugin=False)
    valid = is_valid(content)
    if not all(np.abs(array.astype(np.float64)).max(initial=0) < 1e15 for array in (*want, *weights(content))):
        return None  # Squares overflow in stock's float32 statistics.

    tell("the optimized model crashed or hung")
    try:
        got = run(optimized.SerializeToString(), case, plugin=True)
    except Exception as error:
        return tell(f"a valid model no longer runs: {error!r:.300}" if valid else "accepted")
    tolerance = json.loads(case.with_name("manifest.json").read_text())[case.stem]["tolerance"]
    error, note = difference(got, want)
    return tell("compared" if error <= max(1e-3, 10 * tolerance) else f"the result changed by {error:.1e} {note}")


def outcome(case: Path, content: bytes) -> str:
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(SECONDS)
            resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            judge(case, content, lambda text: os.write(writer, f"{json.dumps(text)}\n".encode()))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as told:
        *_, last = told
    os.waitpid(child, 0)
    return json.loads(last)


def main(first: int, count: int, folder: Path | None) -> None:
    warnings.simplefilter("ignore")
    ortnorm.optimize(CASES[0])  # Every child inherits the imports.
    outcomes = Counter()
    for seed in range(first, first + count):
        case, content = mutant(seed)
        result = outcome(case, content)
        outcomes[result if result in GOOD else "findings"] += 1
        if result not in GOOD:
            print(f"seed {seed}, from {case.stem}: {result}", flush=True)
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{seed}.onnx").write_bytes(content)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]) if len(sys.argv) > 3 else None)
