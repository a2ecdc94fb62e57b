// What a device can run of this build. All kernels are compiled for the same GPUs, so one answers for the rest.
#include <stdexcept>

#include "cuda/runtime/launch.h"

namespace ortnorm::cuda {
namespace {

__global__ void probe() {}

}  // namespace

bool can_overlap() {
  int driver = 0;
  cudaFuncAttributes attributes{};
  check(cudaDriverGetVersion(&driver), "reading the driver's version");
  check(cudaFuncGetAttributes(&attributes, probe), "loading the kernels");
  return driver >= 12030 && attributes.ptxVersion >= 90;
}

std::optional<std::string> obstacle(int device) {
  try {
    const DeviceScope scope(device);
    cudaFuncAttributes attributes{};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
    if (status == cudaSuccess) return std::nullopt;
    cudaGetLastError();  // or the next launch would report it
    return "device " + std::to_string(device) + " has compute capability " +
           std::to_string(device_attribute(cudaDevAttrComputeCapabilityMajor)) + "." +
           std::to_string(device_attribute(cudaDevAttrComputeCapabilityMinor)) + ", and this build cannot run there (" +
           cudaGetErrorString(status) + "); CMAKE_CUDA_ARCHITECTURES chooses the GPUs to build for";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace ortnorm::cuda
