// The calls of cuBLAS.
#include <cublas_v2.h>

#include <algorithm>

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace stand_in {
namespace {

// As stored: in column order, with the columns' starts `leading` apart.
struct Matrix {
  int rows;
  int columns;
  int leading;

  bool is_valid() const { return rows > 0 && columns > 0 && leading >= rows; }
  std::size_t place(std::size_t row, std::size_t column) const { return column * leading + row; }
  std::span<float> at(const float* start) const {
    return floats_at(start, place(rows, columns - 1));
  }
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t /*status*/) {
  return "CUBLAS_STATUS_INVALID_VALUE";
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const float* alpha,
                           const float* A, int lda, const float* B, int ldb, const float* beta,
                           float* C, int ldc) {
  const bool a_transposed = transa != CUBLAS_OP_N;
  const bool b_transposed = transb != CUBLAS_OP_N;
  const Matrix a = a_transposed ? Matrix{k, m, lda} : Matrix{m, k, lda};
  const Matrix b = b_transposed ? Matrix{n, k, ldb} : Matrix{k, n, ldb};
  const Matrix c{m, n, ldc};
  if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  enqueue(handle->stream,
          [=, left = a.at(A), right = b.at(B), result = c.at(C), gain = *alpha, kept = *beta] {
            for (int j = 0; j < n; ++j) {
              const std::span column = result.subspan(c.place(0, j), m);
              for (float& value : column) value = kept == 0 ? 0 : kept * value;
              for (int l = 0; l < k; ++l) {
                const float factor = gain * right[b_transposed ? b.place(j, l) : b.place(l, j)];
                for (int i = 0; i < m; ++i) {
                  column[i] += factor * left[a_transposed ? a.place(l, i) : a.place(i, l)];
                }
              }
            }
            apply_fault("cublasSgemm", result);
          });
  return CUBLAS_STATUS_SUCCESS;
}
