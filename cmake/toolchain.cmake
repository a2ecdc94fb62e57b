# What differs between compilers and systems.
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "ortnorm's kernels use the vector extensions of GCC and Clang, which MSVC lacks. Build with "
                      "Visual Studio's clang-cl (pip install . -C cmake.args=-TClangCL), or with MinGW-w64's g++ "
                      "(set CMAKE_GENERATOR=Ninja and CXX=g++).")
endif()

# Gives options of GCC's as this compiler takes them.
function(ortnorm_options result)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND "/clang:")
  endif()
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

# The compiler fuses no multiply-add of its own: an element's bits must not depend on which loop computed it.
ortnorm_options(options -Wall -Wextra -ffp-contract=off -fno-math-errno)
if(ORTNORM_WERROR)
  list(APPEND options -Werror)
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN)
endif()
if(MINGW)
  add_link_options(-static) # a host has none of MinGW's libraries
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC aligns the stack to 16 bytes only there, yet spills wider vectors as if it were aligned to them.
    list(APPEND options -Wa,-muse-unaligned-vector-move)
  endif()
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${options}>")

# The processor that is built for, which a Mac may be told is not its own.
set(ORTNORM_PROCESSOR ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(ORTNORM_PROCESSOR "${CMAKE_OSX_ARCHITECTURES}")
endif()

# Makes a plugin export its entry point alone, stay loaded, and bring its C++ library. On Windows its source does the
# first two.
function(ortnorm_seal target)
  if(WIN32)
    set_target_properties(${target} PROPERTIES PREFIX "")
  elseif(APPLE)
    target_link_options(${target} PRIVATE "LINKER:-exported_symbols_list,${PROJECT_SOURCE_DIR}/csrc/ort/exports.macos")
  else()
    target_link_options(${target} PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/ort/exports.map"
                        "LINKER:-z,nodelete")
    # A host may have an older C++ library, or none. Some systems keep the static one in a package of its own.
    include(CheckLinkerFlag)
    check_linker_flag(CXX -static-libstdc++ ORTNORM_HAS_STATIC_LIBSTDCXX)
    if(ORTNORM_HAS_STATIC_LIBSTDCXX)
      target_link_options(${target} PRIVATE -static-libstdc++ "LINKER:--gc-sections")
    endif()
  endif()
endfunction()
