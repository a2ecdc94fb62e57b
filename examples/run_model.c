// Runs an optimized model through onnxruntime's C API, without Python.
//
//   cc run_model.c -I ONNXRUNTIME/include -L ONNXRUNTIME/lib -lonnxruntime -o run_model
//   ./run_model libortnorm.so model.opt.onnx 1 64 32 32 < input.bin > output.bin
//
// The model has one float32 input, whose shape follows its name. The input is read as raw bytes, and the first
// output, float32 too, is written the same way.

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

// Paths are wide on Windows, where MinGW needs -municode, and the standard streams start as text.
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <wchar.h>
#define main wmain
#define strtoll wcstoll
#endif

enum { kFirstDim = 3, kMaxRank = 8 };

static const OrtApi* ort;

static void fail(const char* message) {
  fprintf(stderr, "run_model: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(OrtStatus* status) {
  if (status != NULL) fail(ort->GetErrorMessage(status));
}

// The elements of a float32 tensor, and their count.
static float* elements(OrtValue* tensor, size_t* count) {
  OrtTensorTypeAndShapeInfo* info = NULL;
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  void* data = NULL;
  check(ort->GetTensorTypeAndShape(tensor, &info));
  check(ort->GetTensorElementType(info, &type));
  check(ort->GetTensorShapeElementCount(info, count));
  ort->ReleaseTensorTypeAndShapeInfo(info);
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) fail("the output is not float32");
  check(ort->GetTensorMutableData(tensor, &data));
  return data;
}

int main(int argc, ORTCHAR_T** argv) {
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  if (argc < kFirstDim || argc > kFirstDim + kMaxRank) fail("usage: run_model PLUGIN MODEL DIM... < INPUT > OUTPUT");
  const size_t rank = (size_t)(argc - kFirstDim);
  int64_t shape[kMaxRank] = {0};
  for (size_t axis = 0; axis < rank; ++axis) shape[axis] = strtoll(argv[kFirstDim + axis], NULL, 10);

  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (ort == NULL) fail("this onnxruntime is older than its header");
  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "run_model", &env));
  check(ort->CreateSessionOptions(&options));
  check(ort->RegisterCustomOpsLibrary_V2(options, argv[1]));  // The one line that ortnorm needs.
  check(ort->CreateSession(env, argv[2], options, &session));

  OrtAllocator* allocator = NULL;
  char* input_name = NULL;
  char* output_name = NULL;
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  check(ort->SessionGetInputName(session, 0, allocator, &input_name));
  check(ort->SessionGetOutputName(session, 0, allocator, &output_name));

  OrtValue* input = NULL;
  OrtValue* output = NULL;
  size_t count = 0;
  check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  float* data = elements(input, &count);
  if (fread(data, sizeof *data, count, stdin) != count) fail("the input is shorter than its shape");
  check(ort->Run(session, NULL, (const char* const*)&input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));
  data = elements(output, &count);
  if (fwrite(data, sizeof *data, count, stdout) != count || fflush(stdout) != 0) fail("cannot write the output");

  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  check(ort->AllocatorFree(allocator, output_name));
  check(ort->AllocatorFree(allocator, input_name));
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return EXIT_SUCCESS;
}
