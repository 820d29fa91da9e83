// The only way to include Eigen: a failed assertion throws instead of aborting.
// Keep it out of cpu.cpp files, which are compiled once for each instruction set.
#pragma once

#include "../../pyrobust/include/pyrobust_eigen.h"

#define EIGEN_NO_IO
#define EIGEN_DONT_VECTORIZE  // so that the host sums in the device's order

// Eigen turns off nvcc's warnings about host calls in device code, and leaves them off.
#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 20012  // Eigen 3.4.0 marks defaulted functions as __device__
#endif
#include <Eigen/Core>
#if !defined(__CUDA_ARCH__)
#include <Eigen/Cholesky>
#endif
#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__)
#pragma nv_diagnostic pop
#endif
