// The motion that one step's sums call for.
//
// This also runs in a kernel, where Eigen's decompositions cannot: LDLT and SVD have no device
// code, and the eigensolver compiles, but calls malloc and host functions.
#pragma once

#include "core/eigen.h"
#include "points/icp/step.h"

namespace pyrobust::points::solve {

using Eigen::Matrix3d, Eigen::Matrix4d, Eigen::Vector3d, Eigen::Vector4d;
using Matrix6d = Eigen::Matrix<double, 6, 6>;
using Vector6d = Eigen::Matrix<double, 6, 1>;

// Of any length. Shifted so that no eigenvalue is negative, and squared again and again, `m` is
// left with nothing but this vector in its columns.
PYROBUST_HD Vector4d leading_eigenvector(Matrix4d m) {
  m.diagonal().array() += m.norm();
  m *= 1 / m.trace();
  double purity = 0;  // one less twice the share of the other eigenvalues, before the last squaring
  for (int i = 0; i < 64 && purity < 1 - 1e-9; ++i) {
    const Matrix4d square = m.lazyProduct(m);
    purity = square.trace();
    m = square * (1 / purity);
  }
  Vector4d longest = m.col(0);
  for (int j = 1; j < 4; ++j) {
    if (m.col(j).squaredNorm() > longest.squaredNorm()) longest = m.col(j);
  }
  return longest;
}

// Horn's method (1987): the best turn is the leading eigenvector of a 4x4 matrix.
PYROBUST_HD Motion point_to_point(const double* sums) {
  const Vector3d a(sums + term::kA), b(sums + term::kB);
  const double size = sums[term::kSquaredA] + sums[term::kSquaredDistance];
  Matrix3d s = Matrix3d(sums + term::kAB).transpose();
  s -= (a / sums[term::kPairs]).lazyProduct(b.transpose());
  if (size > 0) s /= size;
  const Vector3d twist(s(1, 2) - s(2, 1), s(2, 0) - s(0, 2), s(0, 1) - s(1, 0));
  // Where the pairs leave the turn open, as on a line, this picks the smallest one.
  constexpr double kPreferNoTurn = 1e-12;
  Matrix4d horn;
  horn(0, 0) = s.trace() + kPreferNoTurn;
  horn.bottomLeftCorner<3, 1>() = twist;
  horn.topRightCorner<1, 3>() = twist.transpose();
  horn.bottomRightCorner<3, 3>() = s + s.transpose() - s.trace() * Matrix3d::Identity();
  const Vector4d q = leading_eigenvector(horn);
  return {q[0], {q[1], q[2], q[3]}, difference(mean_of(sums, term::kB), mean_of(sums, term::kA))};
}

PYROBUST_HD Vector6d solve_positive_definite(Matrix6d m, Vector6d right) {
#if defined(__CUDA_ARCH__)
  for (int i = 0; i < 6; ++i) {  // Gauss-Jordan, which needs no pivoting here
    Vector6d factors = m.col(i) * (1 / m(i, i));
    factors[i] = 0;
    const Vector6d row = m.row(i);
    right -= factors * double(right[i]);
    m -= factors.lazyProduct(row.transpose());
  }
  return right.cwiseQuotient(m.diagonal());
#else
  return m.ldlt().solve(right);
#endif
}

// A Gauss-Newton step. A little damping holds still the directions that the pairs leave open, such
// as those along a plane. It does not move the optimum.
PYROBUST_HD Motion point_to_plane(const double* sums) {
  constexpr double kDamping = 1e-7;
  Matrix6d hessian;
  for (int i = 0; i < 6; ++i) {
    for (int j = 0; j <= i; ++j) {
      hessian(i, j) = hessian(j, i) = sums[term::kHessian + i * (i + 1) / 2 + j];
    }
  }
  const double damping = kDamping * hessian.diagonal().tail<3>().sum();
  // LDLT would answer normals that are all zero, or not finite, with a step of zero.
  if (!(damping > 0 && damping <= kLargest<double>)) return {kNaN<double>, {}, {}};
  const double squared_lever =
      sums[term::kSquaredA] > 0 ? sums[term::kSquaredA] / sums[term::kPairs] : 1;
  hessian.diagonal().head<3>().array() += damping * squared_lever;
  hessian.diagonal().tail<3>().array() += damping;
  const Vector6d x = solve_positive_definite(hessian, -Vector6d(sums + term::kGradient));
  const Xyz<double> turn{x[0], x[1], x[2]};
  return {2, turn, difference({x[3], x[4], x[5]}, cross(mean_of(sums, term::kA), turn))};
}

PYROBUST_HD Motion motion(const double* sums, bool to_plane) {
  return to_plane ? point_to_plane(sums) : point_to_point(sums);
}

}  // namespace pyrobust::points::solve
