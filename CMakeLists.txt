cmake_minimum_required(VERSION 3.24)
project(pyrobust LANGUAGES CXX)

set(PYROBUST_CUDA AUTO CACHE STRING "Build the CUDA schedules: AUTO (if nvcc works), ON or OFF")
option(PYROBUST_AVX512 "Build the AVX-512 variant of the CPU schedules" ON)
option(PYROBUST_WERROR "Treat warnings as errors" OFF)
set(PYROBUST_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
set(PYROBUST_OUTPUT_DIR ${PROJECT_SOURCE_DIR}/pyrobust CACHE PATH "Where the modules go")

include(cmake/options.cmake)
include(cmake/dependencies.cmake)

# Crash records, the watchdog and shared memory. A module of its own, so that the loader knows no op.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS csrc/runtime/*.cpp)
add_library(runtime OBJECT ${runtime_sources})
file(GLOB crash_bindings CONFIGURE_DEPENDS csrc/bindings/crash/*.cpp)
pyrobust_add_module(_crash ${crash_bindings})
target_link_libraries(_crash PRIVATE runtime)

# Preloaded into any program that bisect_sample runs, so it needs no library but libc. Its dlopen
# must be a tail call, whatever the build type.
file(GLOB guard_sources CONFIGURE_DEPENDS csrc/write_guard/*.cpp)
Python_add_library(_write_guard MODULE WITH_SOABI ${guard_sources})
target_compile_options(_write_guard PRIVATE
  -O2 -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-sanitize=all -U_FORTIFY_SOURCE)
# Before 2.33, glibc's headers would define stat and the like inline, which this replaces.
target_compile_definitions(_write_guard PRIVATE __NO_INLINE__)
target_link_options(_write_guard PRIVATE -fno-sanitize=all LINKER:--as-needed)
target_link_libraries(_write_guard PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(_write_guard PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PYROBUST_OUTPUT_DIR})

pyrobust_add_module(_legacy pyrobust/_demo/legacy.cpp)
target_include_directories(_legacy SYSTEM PRIVATE ${eigen_include})
set_target_properties(_legacy PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PYROBUST_OUTPUT_DIR}/_demo)

include(cmake/ops.cmake)
