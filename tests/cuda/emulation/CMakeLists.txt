# csrc/cuda compiled for the host, under AddressSanitizer, as a Python module and as an onnxruntime plugin.
cmake_minimum_required(VERSION 3.24)
project(ortnorm_emulation LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(csrc ${PROJECT_SOURCE_DIR}/../../../csrc)

# The check of alignment stands in for a GPU's fault on a misaligned access.
set(sanitize -fsanitize=address,alignment,integer-divide-by-zero -fno-sanitize-recover=all)
add_compile_options(-g1 -Wall -Wextra -Werror -Wno-unknown-pragmas -fno-strict-aliasing -fcf-protection=none ${sanitize})
add_link_options(${sanitize})
include_directories(include ${csrc})

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
set_source_files_properties(${kernels} device.cc PROPERTIES COMPILE_OPTIONS "-O1;-fno-sanitize-address-use-after-scope")
file(GLOB_RECURSE planning CONFIGURE_DEPENDS ${csrc}/ops/*.cc ${csrc}/core/*.cc ${csrc}/cuda/*.cc)
add_library(emulated STATIC ${kernels} ${planning} ${csrc}/registry.cc ${csrc}/cpu/runtime/dispatch.cc device.cc)
target_compile_definitions(emulated PUBLIC ORTNORM_WITH_CUDA ORTNORM_WITHOUT_CPU)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_emulated NO_EXTRAS module.cc ${csrc}/bindings/cuda_arrays.cc ${csrc}/bindings/cuda_module.cc)
target_link_libraries(_emulated PRIVATE emulated)

file(GLOB adapter CONFIGURE_DEPENDS ${csrc}/ort/*.cc)
list(FILTER adapter EXCLUDE REGEX "cpu_provider.cc$")
add_library(emulated_plugin SHARED provider.cc ${adapter})
target_link_libraries(emulated_plugin PRIVATE emulated)
target_link_options(emulated_plugin PRIVATE "LINKER:-z,nodelete")
