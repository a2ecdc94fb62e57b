// Runs an optimized model in Node.js.
//
//   npm install onnxruntime-node
//   node run_model.mjs model.opt.onnx 1 64 32 32 < input.bin > output.bin
//
// The model has one float32 input, whose shape follows its name. The input is read as raw bytes, and the first output
// is written the same way.
//
// onnxruntime-node has no call that registers a library of ops. So it runs the file's function bodies, which give the
// same results without the plugin's speed.

import { arrayBuffer } from "node:stream/consumers";
import { InferenceSession, Tensor } from "onnxruntime-node";

const [model, ...dims] = process.argv.slice(2);
const session = await InferenceSession.create(model);
const input = new Tensor("float32", new Float32Array(await arrayBuffer(process.stdin)), dims.map(Number));
const outputs = await session.run({ [session.inputNames[0]]: input });
const { buffer, byteOffset, byteLength } = outputs[session.outputNames[0]].data;
process.stdout.write(new Uint8Array(buffer, byteOffset, byteLength));
