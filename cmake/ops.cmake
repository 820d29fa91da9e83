# The module of the ops. A file's name says how it is compiled:
#   *cpu.cpp  once for each instruction set     *.cu  by nvcc
#   *.cpp     once, for any processor
# Only the bindings see Python, so a build folder keeps everything else from one Python to the next.

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/ops/*.cpp)
file(GLOB_RECURSE plain_sources CONFIGURE_DEPENDS csrc/*.cpp)
list(FILTER plain_sources EXCLUDE REGEX "/csrc/(runtime|write_guard|bindings|core/gpu)/")
set(cpu_sources ${plain_sources})
list(FILTER cpu_sources INCLUDE REGEX "cpu\\.cpp$")
list(FILTER plain_sources EXCLUDE REGEX "cpu\\.cpp$")
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/*.cu)

add_library(op_settings INTERFACE)
target_include_directories(op_settings SYSTEM INTERFACE ${eigen_include})

pyrobust_add_module(_native ${binding_sources})
target_link_libraries(_native PRIVATE op_settings)
target_compile_definitions(_native PRIVATE "PYROBUST_EIGEN_VERSION=\"${eigen_version}\""
  "PYROBUST_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

function(add_objects name sources)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PRIVATE op_settings)
  target_link_libraries(_native PRIVATE ${name})
endfunction()

function(add_schedules name sources)
  add_objects(${name} "${sources}")
  target_compile_definitions(${name} PRIVATE PYROBUST_SCHEDULE=on_${name})
  target_compile_options(${name} PRIVATE ${ARGN})
endfunction()

function(add_cpu_schedules name)
  add_schedules(${name} "${cpu_sources}" ${ARGN})
  precompile_headers(${name} ${intrinsics})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(intrinsics <immintrin.h>)
endif()

# The linker keeps the first copy of an inline function that it meets. So the variants are linked
# from the oldest instruction set up, and no code gets a copy that its processor cannot run.
add_cpu_schedules(portable)
add_objects(plain "${plain_sources}")
precompile_headers(plain)
include(cmake/cuda.cmake)
if(intrinsics)
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mf16c -mpopcnt -mtune=skylake)
  add_cpu_schedules(avx2 ${avx2_flags})
  target_compile_definitions(op_settings INTERFACE PYROBUST_WITH_AVX2)
  if(PYROBUST_AVX512)
    add_cpu_schedules(avx512 ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
    target_compile_definitions(op_settings INTERFACE PYROBUST_WITH_AVX512)
  endif()
endif()
if(TARGET cuda)
  include(tests/cuda_simulator/native/targets.cmake OPTIONAL)
endif()
