# The target `simulated`: the ops' own objects, linked with the simulator instead of CUDA's runtime.

if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)  # the simulator is C++20
  return()
endif()

file(GLOB simulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(simulator OBJECT EXCLUDE_FROM_ALL ${simulator_sources})
set_target_properties(simulator PROPERTIES CXX_STANDARD 20)
target_compile_options(simulator PRIVATE -O2 -march=native -fwrapv -fno-strict-aliasing -frounding-math)
target_include_directories(simulator SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(simulator PRIVATE pybind11::headers Python::Module)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/module.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(faulty_kernels OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/faulty_kernels.cu)
target_compile_options(faulty_kernels PRIVATE ${cuda_flags})

# In the same order as in the real module.
set(objects $<TARGET_OBJECTS:_native>)
get_target_property(libraries _native LINK_LIBRARIES)
foreach(library IN LISTS libraries)
  if(TARGET ${library})
    get_target_property(kind ${library} TYPE)
    if(kind STREQUAL OBJECT_LIBRARY)
      list(APPEND objects $<TARGET_OBJECTS:${library}>)
    endif()
  endif()
endforeach()

pyrobust_add_module(simulated ${objects} $<TARGET_OBJECTS:faulty_kernels> $<TARGET_OBJECTS:simulator>)
set_target_properties(simulated PROPERTIES
  EXCLUDE_FROM_ALL ON
  LINKER_LANGUAGE CXX
  CUDA_RUNTIME_LIBRARY None
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
