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
include(cmake/toolchain.cmake)

# Sources are found by folder, so a new op family needs no line here.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS csrc/core/*.cc csrc/ops/*.cc)
add_library(ortnorm_core STATIC ${core_sources})
target_include_directories(ortnorm_core PUBLIC csrc)

file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cc)
file(GLOB_RECURSE isa_sources CONFIGURE_DEPENDS csrc/cpu/*.isa.cc) # compiled once for each instruction set
list(REMOVE_ITEM cpu_sources ${isa_sources})
add_library(ortnorm_cpu STATIC ${cpu_sources})
target_link_libraries(ortnorm_cpu PUBLIC ortnorm_core Threads::Threads)

if(ORTNORM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(ORTNORM_EXTRA_ISAS avx2 avx512 CACHE STRING "Instruction sets to build besides the baseline")
endif()
# Generic tuning would split each unaligned 32-byte access in two.
ortnorm_options(flags_avx2 -mavx2 -mfma -mf16c -mtune=skylake)
ortnorm_options(flags_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=skylake-avx512)
# The loops are unrolled by hand; -O3 would only make them larger.
ortnorm_options(flags_release -O2 -ftree-vectorize)
foreach(isa baseline ${ORTNORM_EXTRA_ISAS})
  add_library(ortnorm_${isa} OBJECT ${isa_sources})
  target_include_directories(ortnorm_${isa} PRIVATE csrc)
  target_compile_definitions(ortnorm_${isa} PRIVATE ORTNORM_ISA=${isa})
  target_compile_options(ortnorm_${isa} PRIVATE ${flags_${isa}} "$<$<CONFIG:Release>:${flags_release}>")
  target_sources(ortnorm_cpu PRIVATE $<TARGET_OBJECTS:ortnorm_${isa}>)
  string(TOUPPER "ORTNORM_WITH_${isa}" built)
  target_compile_definitions(ortnorm_cpu PUBLIC ${built})
endforeach()

add_library(ortnorm_registry STATIC csrc/registry.cc)
target_link_libraries(ortnorm_registry PUBLIC ortnorm_cpu)

add_library(ortnorm SHARED csrc/ort/api.cc csrc/ort/cpu_provider.cc csrc/ort/node.cc csrc/ort/op.cc
                           csrc/ort/pages.cc csrc/ort/plugin.cc csrc/ort/shapes.cc)
target_link_libraries(ortnorm PRIVATE ortnorm_registry)
ortnorm_seal(ortnorm)
install(TARGETS ortnorm LIBRARY DESTINATION ortnorm RUNTIME DESTINATION ortnorm
        ARCHIVE DESTINATION lib COMPONENT import_library EXCLUDE_FROM_ALL)

if(ORTNORM_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS csrc/bindings/arrays.cc csrc/bindings/conv.cc csrc/bindings/module.cc
                      csrc/bindings/schemas.cc csrc/bindings/task_times.cc)
  target_link_libraries(_core PRIVATE ortnorm_registry)
  install(TARGETS _core LIBRARY DESTINATION ortnorm)
endif()

include(cmake/cuda.cmake)

if(ORTNORM_NATIVE_TESTS)
  add_subdirectory(tests/native)
endif()
