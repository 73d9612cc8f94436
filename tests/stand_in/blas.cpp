// The calls of cuBLAS.
#include <cublas_v2.h>

#include <algorithm>

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/numbers.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

struct cublasContext {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  bool joins_in_float32 = false;
};

namespace stand_in {
namespace {

// A batch of them, each stored in column order, or its transpose so.
struct Matrices {
  const void* start;
  cudaDataType type;
  bool is_transposed;
  int rows;
  int columns;
  int leading;
  long long stride;

  bool is_valid() const {
    return rows > 0 && columns > 0 && leading >= (is_transposed ? columns : rows);
  }
  std::size_t place(std::size_t number, std::size_t row, std::size_t column) const {
    return number * stride + (is_transposed ? row * leading + column : column * leading + row);
  }
  Numbers numbers(int count, Format format) const {
    return {start, place(count - 1, rows - 1, columns - 1) + 1, format};
  }
};

void add_product(const Matrices& a, const Numbers& left, const Matrices& b, const Numbers& right,
                 int number, std::span<float> result) {
  std::vector<float> left_column(a.rows);
  for (int l = 0; l < a.columns; ++l) {
    for (int i = 0; i < a.rows; ++i) left_column[i] = left[a.place(number, i, l)];
    for (int j = 0; j < b.columns; ++j) {
      const float factor = right[b.place(number, l, j)];
      const std::span column = result.subspan(j * left_column.size());
      for (int i = 0; i < a.rows; ++i) column[i] += factor * left_column[i];
    }
  }
}

cublasStatus_t multiply(std::string_view call, cublasHandle_t handle, const void* alpha,
                        const Matrices& a, const Matrices& b, const void* beta, const Matrices& c,
                        int count, cublasComputeType_t sums) {
  if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  const bool is_narrow = c.type == CUDA_R_16BF;
  if (has_fault("refuse", call) || (is_narrow && mode() == Mode::kBare))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const bool is_tf32 = sums == CUBLAS_COMPUTE_32F_FAST_TF32 && !is_narrow;
  insist(a.type == c.type && b.type == c.type && (is_narrow || c.type == CUDA_R_32F) &&
             (sums == CUBLAS_COMPUTE_32F || is_tf32) && handle->joins_in_float32,
         "a product is of float32 or bfloat16, and all its sums are float32");
  const float kept = *static_cast<const float*>(beta);
  const std::size_t size = c.place(0, 0, c.columns);
  insist(*static_cast<const float*>(alpha) == 1 && (kept == 0 || kept == 1) &&
             c.leading == c.rows && (count == 1 || c.place(1, 0, 0) == size),
         "a product is dense, and replaces its result or is added to it");
  // Without a workspace it allocates one.
  if ((handle->workspace == nullptr || has_fault("uncapturable", call)) && spoil_capture())
    return CUBLAS_STATUS_EXECUTION_FAILED;
  const Format stored = is_narrow ? Format::kBfloat16 : Format::kFloat32;
  const Format read = is_tf32 ? Format::kTf32 : stored;
  const cudaError_t status =
      enqueue(handle->stream, [=, left = a.numbers(count, read), right = b.numbers(count, read),
                               result = c.numbers(count, stored)] {
        std::vector<float> values = kept == 0 ? std::vector<float>(result.size()) : result.read();
        for (int number = 0; number < count; ++number)
          add_product(a, left, b, right, number, std::span(values).subspan(number * size));
        apply_fault(call, values);
        result.write(values);
      });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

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
  handle->workspace = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  std::size_t workspaceSizeInBytes) {
  insist(is_on_device(workspace, workspaceSizeInBytes),
         "a workspace is as large as it is said to be");
  handle->workspace = workspace;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->joins_in_float32 = mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "CUBLAS_STATUS_NOT_SUPPORTED";
  return status == CUBLAS_STATUS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE"
                                               : "CUBLAS_STATUS_EXECUTION_FAILED";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t /*algo*/) {
  return multiply(__func__, handle, alpha, {A, Atype, transa != CUBLAS_OP_N, m, k, lda, 0},
                  {B, Btype, transb != CUBLAS_OP_N, k, n, ldb, 0}, beta,
                  {C, Ctype, false, m, n, ldc, 0}, 1, computeType);
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void* alpha, const void* A, cudaDataType Atype, int lda, long long strideA, const void* B,
    cudaDataType Btype, int ldb, long long strideB, const void* beta, void* C, cudaDataType Ctype,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType,
    cublasGemmAlgo_t /*algo*/) {
  return multiply(__func__, handle, alpha, {A, Atype, transa != CUBLAS_OP_N, m, k, lda, strideA},
                  {B, Btype, transb != CUBLAS_OP_N, k, n, ldb, strideB}, beta,
                  {C, Ctype, false, m, n, ldc, strideC}, batchCount, computeType);
}
