cmake_minimum_required(VERSION 3.24)
project(ortnorm LANGUAGES CXX)

option(ORTNORM_PYTHON "Build the Python module" ON)
option(ORTNORM_NATIVE_TESTS "Build the programs under tests/native" OFF)
option(ORTNORM_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
find_package(Threads REQUIRED)

# The compiler fuses no multiply-add of its own: an element's bits must not depend on which loop computed it.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno>"
                    "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${ORTNORM_WERROR}>>:-Werror>")

add_library(ortnorm_core STATIC csrc/ops/norm/config.cc csrc/ops/norm/plan.cc csrc/ops/pow/plan.cc csrc/core/schema.cc
                                csrc/core/tensor.cc csrc/core/types.cc)
target_include_directories(ortnorm_core PUBLIC csrc)

add_library(
  ortnorm_cpu STATIC
  csrc/cpu/runtime/dispatch.cc csrc/cpu/norm/matrix.cc csrc/cpu/norm/run.cc csrc/cpu/pow/run.cc csrc/cpu/norm/running.cc csrc/cpu/norm/source.cc
  csrc/cpu/norm/table.cc csrc/cpu/runtime/threads.cc csrc/cpu/norm/walk_across.cc csrc/cpu/norm/walk_batch.cc csrc/cpu/norm/walk_contiguous.cc
  csrc/cpu/norm/walk_interleaved.cc)
target_link_libraries(ortnorm_cpu PUBLIC ortnorm_core Threads::Threads)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(ORTNORM_EXTRA_ISAS avx2 avx512 CACHE STRING "Instruction sets to build besides the baseline")
endif()
# Generic tuning would split each unaligned 32-byte access in two.
set(flags_avx2 -mavx2 -mfma -mf16c -mtune=skylake)
set(flags_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=skylake-avx512)
foreach(isa baseline ${ORTNORM_EXTRA_ISAS})
  add_library(ortnorm_${isa} OBJECT csrc/cpu/norm/loops.isa.cc)
  target_include_directories(ortnorm_${isa} PRIVATE csrc)
  target_compile_definitions(ortnorm_${isa} PRIVATE ORTNORM_ISA=${isa})
  # The loops are unrolled by hand; -O3 would only make them larger.
  target_compile_options(ortnorm_${isa} PRIVATE ${flags_${isa}} "$<$<CONFIG:Release>:-O2;-ftree-vectorize>")
  target_sources(ortnorm_cpu PRIVATE $<TARGET_OBJECTS:ortnorm_${isa}>)
  string(TOUPPER "ORTNORM_WITH_${isa}" built)
  set_property(SOURCE csrc/cpu/runtime/dispatch.cc APPEND PROPERTY COMPILE_DEFINITIONS ${built})
endforeach()

add_library(ortnorm SHARED csrc/ort/api.cc csrc/ort/cpu_provider.cc csrc/ort/kernel.cc csrc/ort/op.cc
                           csrc/ort/plugin.cc csrc/ort/shapes.cc)
target_link_libraries(ortnorm PRIVATE ortnorm_cpu)
set_target_properties(ortnorm PROPERTIES SUFFIX .so)
if(NOT APPLE)
  target_link_options(ortnorm PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/ort/exports.map"
                      "LINKER:-z,nodelete")
endif()
install(TARGETS ortnorm LIBRARY DESTINATION ortnorm)

if(ORTNORM_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS csrc/bindings/arrays.cc csrc/bindings/module.cc)
  target_link_libraries(_core PRIVATE ortnorm_cpu)
  install(TARGETS _core LIBRARY DESTINATION ortnorm)
endif()

include(cmake/cuda.cmake)

if(ORTNORM_NATIVE_TESTS)
  add_subdirectory(tests/native)
endif()
