# The CUDA kernels, and their ways into the plugin and the Python module.
set(ORTNORM_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for when nvcc and a GPU are found")

set(oldest_nvcc 12)
string(TOUPPER "${ORTNORM_CUDA}" with_cuda)
if(with_cuda STREQUAL "AUTO")
  set(with_cuda OFF)
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(gpus MATCHES "GPU [0-9]+:")
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner ERROR_QUIET)
      if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS oldest_nvcc)
        message(WARNING "ortnorm: nvcc is version ${CMAKE_MATCH_1}, but the CUDA kernels need ${oldest_nvcc} or newer, "
                        "so this build is for the CPU alone")
      else()
        set(with_cuda ON)
      endif()
    endif()
  endif()
endif()
message(STATUS "ortnorm: CUDA kernels ${with_cuda}")
if(NOT with_cuda)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90) # the last also as PTX, for later GPUs
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static) # it opens the driver on first use, so the build also loads where there is none
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS oldest_nvcc)
  message(FATAL_ERROR "nvcc is version ${CMAKE_CUDA_COMPILER_VERSION}, but it must be ${oldest_nvcc} or newer; "
                      "ORTNORM_CUDA=OFF builds without it")
endif()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cc csrc/cuda/*.cu)
add_library(ortnorm_cuda STATIC ${cuda_sources})
set_target_properties(ortnorm_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
target_include_directories(ortnorm_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(ortnorm_cuda PUBLIC ortnorm_core)
target_compile_definitions(ortnorm_cuda INTERFACE ORTNORM_WITH_CUDA)
if(ORTNORM_WERROR)
  # A register spill, or an array that does not stay in registers, fails the build too.
  target_compile_options(
    ortnorm_cuda
    PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xptxas=--warn-on-spills,--warn-on-local-memory-usage>")
endif()

target_link_libraries(ortnorm_registry PUBLIC ortnorm_cuda)
target_sources(ortnorm PRIVATE csrc/ort/cuda_provider.cc)

if(TARGET _core)
  target_sources(_core PRIVATE csrc/bindings/cuda_arrays.cc csrc/bindings/cuda_module.cc)
  if(NOT WIN32)
    target_link_options(_core PRIVATE "LINKER:--exclude-libs,ALL") # PyTorch brings a CUDA runtime of its own
  endif()
endif()
