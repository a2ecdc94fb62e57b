# Seeded runs of the fuzz target: the kernel tests for sanitizers, emulators and cross builds, where there is no Python.
add_library(ortnorm_fuzz_target OBJECT attention.cc block.cc fuzz.cc general_norm.cc matmul.cc norm.cc
                                       norm_conv.cc reference.cc trial.cc)
target_link_libraries(ortnorm_fuzz_target PUBLIC ortnorm_registry)
add_executable(ortnorm_kernel_test seeded.cc)
target_link_libraries(ortnorm_kernel_test PRIVATE ortnorm_fuzz_target)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(ortnorm_fuzzer $<TARGET_OBJECTS:ortnorm_fuzz_target>)
  target_link_libraries(ortnorm_fuzzer PRIVATE ortnorm_registry)
  target_link_options(ortnorm_fuzzer PRIVATE -fsanitize=fuzzer)
endif()

add_executable(ortnorm_division_test division.cc)
target_link_libraries(ortnorm_division_test PRIVATE ortnorm_registry)

add_executable(ortnorm_census_test census.cc)
target_link_libraries(ortnorm_census_test PRIVATE ortnorm_cpu)

# The checks build the host code four times, and half of a small file's time goes to these headers.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  foreach(target ortnorm_core ortnorm_cpu)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <functional> <memory> <optional> <sstream>
                                                <string> <vector>)
  endforeach()
endif()
