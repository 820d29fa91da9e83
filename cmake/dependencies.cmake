find_package(Threads REQUIRED)
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_hint})

# Eigen is only headers. In order: EIGEN3_INCLUDE_DIR, conda, the system, the cmeel-eigen wheel.
execute_process(COMMAND ${Python_EXECUTABLE} -c
  "import sys; print(';'.join(p + '/cmeel.prefix/include' for p in sys.path if p))"
  OUTPUT_VARIABLE cmeel_includes OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(eigen_include signature_of_eigen3_matrix_library NO_CACHE
  HINTS ${EIGEN3_INCLUDE_DIR} ENV EIGEN3_INCLUDE_DIR $ENV{CONDA_PREFIX}/include
  PATHS ${cmeel_includes}
  PATH_SUFFIXES eigen3)
if(NOT eigen_include)
  message(FATAL_ERROR "Eigen was not found: pip install cmeel-eigen, or set EIGEN3_INCLUDE_DIR.")
endif()

if(EXISTS ${eigen_include}/Eigen/Version)
  file(STRINGS ${eigen_include}/Eigen/Version eigen_defines
    REGEX "#define EIGEN_(MAJOR|MINOR|PATCH)_VERSION")
else()
  file(STRINGS ${eigen_include}/Eigen/src/Core/util/Macros.h eigen_defines
    REGEX "#define EIGEN_(WORLD|MAJOR|MINOR)_VERSION")
endif()
string(REGEX MATCHALL "[0-9]+" eigen_version "${eigen_defines}")
list(JOIN eigen_version "." eigen_version)
message(STATUS "pyrobust: Eigen ${eigen_version} in ${eigen_include}")

# pip unpacks the wheel somewhere new for each build. A copy keeps the compiler's flags the same,
# and so keeps the objects of the last build.
if(eigen_include MATCHES "/cmeel\\.prefix/" AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(eigen_copy ${PROJECT_BINARY_DIR}/eigen-${eigen_version})
  if(NOT EXISTS ${eigen_copy})
    file(COPY ${eigen_include}/Eigen DESTINATION ${eigen_copy}.partial)
    file(RENAME ${eigen_copy}.partial ${eigen_copy})
  endif()
  set(eigen_include ${eigen_copy})
endif()
