"""One model from text to embedding: a tokenizer from onnxruntime-extensions in front of an optimized MiniLM.

pip install ".[extensions]" huggingface_hub
python examples/embed_text.py embed.onnx "A cat sleeps." "A kitten is napping." "Interest rates rose."
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import ortnorm

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

# What goes around the encoder, which is of opset 11. The tokenizer takes one text and gives rank-1 tensors.
AROUND = """
around (string[1] text) => (float[1, 384] embedding) {
    ids, types, mask = ai.onnx.contrib.BertTokenizer <do_lower_case = 1, strip_accents = 1, max_length = 256> (text)
    input_ids = Unsqueeze <axes = [0]> (ids)
    token_type_ids = Unsqueeze <axes = [0]> (types)
    attention_mask = Unsqueeze <axes = [0]> (mask)

    pooled = ReduceMean <axes = [1], keepdims = 0> (last_hidden_state)
    embedding = LpNormalization <axis = 1> (pooled)
}
"""


def build() -> onnx.ModelProto:
    """The encoder, with the tokenizer before it and mean pooling after it."""
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    vocabulary = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())["model"]["vocab"]
    around = onnx.parser.parse_graph(AROUND)
    words = "\n".join(sorted(vocabulary, key=vocabulary.get))
    around.node[0].attribute.append(onnx.helper.make_attribute("vocab_file", words))

    nodes = [*around.node[:4], *model.graph.node, *around.node[4:]]
    # The encoder's inputs and output are now inner values. Their types tell the rewriter what the tokenizer gives.
    inner = [*model.graph.input, *model.graph.output]
    graph = onnx.helper.make_graph(
        nodes, "embed", around.input, around.output, model.graph.initializer, value_info=inner
    )
    opsets = [*model.opset_import, onnx.helper.make_opsetid("ai.onnx.contrib", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="where to write the model")
    parser.add_argument("texts", nargs="+", help="each is compared with the first")
    arguments = parser.parse_args()

    report = ortnorm.optimize(build(), arguments.model).report
    print(f"{sum(fused.is_norm for fused in report.fused)} norms fused")

    options = ortnorm.register(onnxruntime.SessionOptions(), extensions=True)
    session = onnxruntime.InferenceSession(arguments.model, options)
    embeddings = [session.run(None, {"text": np.array([text])})[0][0] for text in arguments.texts]
    for text, embedding in zip(arguments.texts, embeddings, strict=True):
        print(f"{embedding @ embeddings[0]:6.3f}  {text}")


if __name__ == "__main__":
    main()
