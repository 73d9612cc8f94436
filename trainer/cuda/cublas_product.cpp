#include "trainer/cuda/library_tasks.hpp"

namespace stoker::trainer {
namespace {

class CublasProduct final : public Task {
 public:
  CublasProduct(const CudaContext& context, const MatrixProduct& product, Element element)
      : blas_(context.blas()),
        product_(product),
        type_(element == Element::kBfloat16 ? CUDA_R_16BF : CUDA_R_32F),
        sums_(type_ == CUDA_R_32F && context.uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : CUBLAS_COMPUTE_32F) {}

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    check(multiply(arrays[0], arrays[1], arrays[2]), "multiply two matrices");
  }

  // cuBLAS reads matrices in column order, that is transposed, and C' = B' A'.
  cublasStatus_t multiply(const void* a, const void* b, void* c) const {
    const int rows = as_int(product_.rows);
    const int columns = as_int(product_.columns);
    const int depth = as_int(product_.depth);
    const cublasOperation_t on_a = product_.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t on_b = product_.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int a_leading = as_int(product_.a.leading);
    const int b_leading = as_int(product_.b.leading);
    const float one = 1;
    const float kept = product_.accumulate ? 1 : 0;
    if (product_.batch == 1) {
      return cublasGemmEx(blas_, on_b, on_a, columns, rows, depth, &one, b, type_, b_leading, a,
                          type_, a_leading, &kept, c, type_, columns, sums_, CUBLAS_GEMM_DEFAULT);
    }
    return cublasGemmStridedBatchedEx(
        blas_, on_b, on_a, columns, rows, depth, &one, b, type_, b_leading,
        static_cast<long long>(product_.b.batch_stride), a, type_, a_leading,
        static_cast<long long>(product_.a.batch_stride), &kept, c, type_, columns,
        static_cast<long long>(rows) * columns, as_int(product_.batch), sums_, CUBLAS_GEMM_DEFAULT);
  }

 private:
  cublasHandle_t blas_;
  MatrixProduct product_;
  cudaDataType type_;
  cublasComputeType_t sums_;
};

}  // namespace

std::unique_ptr<Task> make_cuda_task(CudaContext& context, const MatrixProduct& product,
                                     Element element) {
  return std::make_unique<CublasProduct>(context, product, element);
}

void multiply_on_gpu(const CudaContext& context, const MatrixProduct& product, const float* a,
                     const float* b, float* c) {
  check(CublasProduct(context, product, Element::kFloat32).multiply(a, b, c),
        "multiply two matrices");
}

}  // namespace stoker::trainer
