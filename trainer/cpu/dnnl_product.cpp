#include <omp.h>

#include <algorithm>
#include <utility>

#include "trainer/cpu/dnnl_calls.hpp"
#include "trainer/cpu/dnnl_versions.hpp"
#include "trainer/cpu/library_tasks.hpp"

namespace stoker::trainer {
namespace {

class FloatProduct final : public Task {
 public:
  explicit FloatProduct(const MatrixProduct& product) : product_(product) {}

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    multiply_on_cpu(product_, static_cast<const float*>(arrays[0]),
                    static_cast<const float*>(arrays[1]), static_cast<float*>(arrays[2]));
  }

 private:
  MatrixProduct product_;
};

class Bfloat16Product final : public Task {
 public:
  explicit Bfloat16Product(const MatrixProduct& product)
      : a_(layout_of(product.batch, product.rows, product.depth, product.a)),
        b_(layout_of(product.batch, product.depth, product.columns, product.b)),
        c_(dims(product.batch, product.rows, product.columns), dnnl::memory::data_type::bf16,
           Tag::abc),
        primitive_(plan_forward<dnnl::matmul>(dnnl_engine(), nullptr, {}, a_, b_, c_)) {}

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    execute(primitive_, {{DNNL_ARG_SRC, view(a_, arrays[0])},
                         {DNNL_ARG_WEIGHTS, view(b_, arrays[1])},
                         {DNNL_ARG_DST, view(c_, arrays[2])}});
  }

 private:
  // To oneDNN, a factor that the batch shares is a batch of one.
  static Layout layout_of(std::size_t batch, std::size_t rows, std::size_t columns,
                          const MatrixProduct::Factor& factor) {
    const bool is_shared = factor.batch_stride == 0;
    const std::size_t whole = factor.leading * (factor.is_transposed ? columns : rows);
    const std::size_t apart = is_shared ? whole : factor.batch_stride;
    return {dims(is_shared ? 1 : batch, rows, columns), dnnl::memory::data_type::bf16,
            factor.is_transposed ? dims(apart, 1, factor.leading) : dims(apart, factor.leading, 1)};
  }

  Layout a_;
  Layout b_;
  Layout c_;
  dnnl::matmul primitive_;
};

}  // namespace

// Within a parallel loop, oneDNN keeps to the calling thread.
void multiply_on_cpu(const MatrixProduct& product, const float* a, const float* b, float* c) {
  const auto as_dim = [](std::size_t count) { return static_cast<dnnl_dim_t>(count); };
  const auto multiply_one = [&](std::size_t i) {
    return dnnl_sgemm(product.a.is_transposed ? 'T' : 'N', product.b.is_transposed ? 'T' : 'N',
                      as_dim(product.rows), as_dim(product.columns), as_dim(product.depth), 1,
                      a + i * product.a.batch_stride, as_dim(product.a.leading),
                      b + i * product.b.batch_stride, as_dim(product.b.leading),
                      product.accumulate ? 1 : 0, c + i * product.rows * product.columns,
                      as_dim(product.columns));
  };
  int status = dnnl_success;
  if (product.batch > 1 && std::cmp_greater_equal(product.batch, omp_get_max_threads())) {
#pragma omp parallel for schedule(static) reduction(max : status)
    for (std::size_t i = 0; i < product.batch; ++i) status = std::max<int>(status, multiply_one(i));
  } else {
    for (std::size_t i = 0; i < product.batch; ++i) status = std::max<int>(status, multiply_one(i));
  }
  dnnl::error::wrap_c_api(static_cast<dnnl_status_t>(status),
                          "oneDNN could not multiply two matrices");
}

std::unique_ptr<Task> make_cpu_task(const MatrixProduct& product, Element element) {
  if (element == Element::kBfloat16) return std::make_unique<Bfloat16Product>(product);
  return std::make_unique<FloatProduct>(product);
}

}  // namespace stoker::trainer
