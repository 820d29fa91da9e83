# Compiler settings for every target, and the recipe for a Python module.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include_directories(${PROJECT_SOURCE_DIR}/csrc)

# No implicit fused multiply-add: every CPU variant and CUDA then round alike, and agree on ties.
string(APPEND CMAKE_CXX_FLAGS " -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno")
if(PYROBUST_WERROR)
  string(APPEND CMAKE_CXX_FLAGS " -Werror")
endif()
if(PYROBUST_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=${PYROBUST_SANITIZE} -fno-sanitize-recover=all")
endif()

# Most of a small file's time goes on the system's headers. Compiler caches cannot keep the result.
function(precompile_headers target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <cstdio>
      <cstring> <memory> <optional> <stdexcept> <string> <tuple> <vector> ${ARGN})
  endif()
endfunction()

# The sources are glue, which gains nothing from -O3. They are compiled as one, so that pybind11 is
# compiled once, and each file's `family` is renamed to keep them apart.
function(pyrobust_add_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 UNITY_BUILD_UNIQUE_ID family)
  target_link_libraries(${name} PRIVATE pybind11::headers Threads::Threads ${CMAKE_DL_LIBS})
  # Only PyInit_* is exported, or libcu++ symbols would bind to torch's copies.
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PYROBUST_OUTPUT_DIR})
endfunction()
