#include "trainer/cpu/vector_loops.hpp"

#include <array>
#include <utility>

#include "trainer/cpu/vector_code.hpp"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#if __GLIBC_PREREQ(2, 35)
// glibc has vector forms of these, but declares them only under -ffast-math, which would hide NaN.
extern "C" {
__attribute__((simd("notinbranch"))) float cosf(float) noexcept;
__attribute__((simd("notinbranch"))) float erff(float) noexcept;
__attribute__((simd("notinbranch"))) float expf(float) noexcept;
__attribute__((simd("notinbranch"))) float expm1f(float) noexcept;
__attribute__((simd("notinbranch"))) float log1pf(float) noexcept;
__attribute__((simd("notinbranch"))) float logf(float) noexcept;
__attribute__((simd("notinbranch"))) float powf(float, float) noexcept;
__attribute__((simd("notinbranch"))) float sinf(float) noexcept;
__attribute__((simd("notinbranch"))) float tanhf(float) noexcept;
}
#endif
#endif

namespace stoker::trainer {
namespace {

using Index = std::ptrdiff_t;

template <Function kFunction>
STOKER_VECTOR_LOOP void function_loop(float* out, const float* a, const float* b, const float* c,
                                      std::size_t count) {
  constexpr int kArity = arity_of(kFunction);
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    out[i] = evaluate(kFunction, a[i], kArity > 1 ? b[i] : 0, kArity > 2 ? c[i] : 0);
  }
}

template <Element kElement>
STOKER_VECTOR_LOOP void load_loop(const void* from, const Tile tile, float* to) {
  for (Index row = 0; row < tile.rows; ++row, to += tile.columns) {
    const Index start = row * tile.row_stride;
    if (tile.column_stride == 1) {
#pragma omp simd
      for (Index i = 0; i < tile.columns; ++i) to[i] = read_number(kElement, from, start + i);
    } else if (tile.column_stride == 0) {
      const float value = read_number(kElement, from, start);
#pragma omp simd
      for (Index i = 0; i < tile.columns; ++i) to[i] = value;
    } else {
      for (Index i = 0; i < tile.columns; ++i) {
        to[i] = read_number(kElement, from, start + i * tile.column_stride);
      }
    }
  }
}

template <Element kElement>
STOKER_VECTOR_LOOP void store_loop(const float* from, void* to, const Tile tile) {
  for (Index row = 0; row < tile.rows; ++row, from += tile.columns) {
    const Index start = row * tile.row_stride;
    if (tile.column_stride == 1) {
#pragma omp simd
      for (Index i = 0; i < tile.columns; ++i) store(kElement, from[i], to, start + i);
    } else {
      for (Index i = 0; i < tile.columns; ++i) {
        store(kElement, from[i], to, start + i * tile.column_stride);
      }
    }
  }
}

// In lanes, so that the order is the same for every width of vector.
template <Fold kFold>
float fold_row(const float* values, Index count) {
  constexpr Index kLanes = 32;
  float total = start_of(kFold);
  Index i = 0;
  if (count >= kLanes) {
    std::array<float, kLanes> lanes;
#pragma omp simd
    for (Index lane = 0; lane < kLanes; ++lane) lanes[lane] = values[lane];
    for (i = kLanes; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (Index lane = 0; lane < kLanes; ++lane) {
        lanes[lane] = join(kFold, lanes[lane], values[i + lane]);
      }
    }
#pragma omp simd
    for (Index lane = 0; lane < 8; ++lane) {
      lanes[lane] = join(kFold, join(kFold, lanes[lane], lanes[lane + 8]),
                         join(kFold, lanes[lane + 16], lanes[lane + 24]));
    }
    for (; i + 8 <= count; i += 8) {
#pragma omp simd
      for (Index lane = 0; lane < 8; ++lane)
        lanes[lane] = join(kFold, lanes[lane], values[i + lane]);
    }
    for (Index lane = 0; lane < 8; ++lane) total = join(kFold, total, lanes[lane]);
  }
  for (; i < count; ++i) total = join(kFold, total, values[i]);
  return total;
}

template <Fold kFold>
STOKER_VECTOR_LOOP void fold_loop(const float* from, float* to, const Tile tile) {
  for (Index row = 0; row < tile.rows; ++row, from += tile.columns, to += tile.row_stride) {
    if (tile.column_stride == 0) {
      *to = join(kFold, *to, fold_row<kFold>(from, tile.columns));
    } else {
#pragma omp simd
      for (Index i = 0; i < tile.columns; ++i) to[i] = join(kFold, to[i], from[i]);
    }
  }
}

STOKER_VECTOR_LOOP void count_loop(std::uint32_t first, const Tile tile, float* to) {
  const auto columns = static_cast<std::uint32_t>(tile.columns);
  for (Index row = 0; row < tile.rows; ++row, to += tile.columns) {
    const auto start = static_cast<std::uint32_t>(first + row * tile.row_stride);
#pragma omp simd
    for (std::uint32_t i = 0; i < columns; ++i) to[i] = float_of(start + i);
  }
}

template <typename Kernel, CellActivation kKind>
STOKER_VECTOR_LOOP void cell_loop(Kernel kernel, std::size_t first, std::size_t end) {
  kernel.kind = kKind;  // as a constant, it leaves no branch in the loop
  const std::size_t width = kernel.width;
  for (std::size_t row = first; row < end; ++row) {
#pragma omp simd
    for (std::size_t unit = 0; unit < width; ++unit) kernel(row, unit);
  }
}

}  // namespace

FunctionLoop loop_of(Function function) {
  constexpr auto kFirst = static_cast<int>(kFirstComputed);
  static const auto loops = []<int... kPlaces>(std::integer_sequence<int, kPlaces...>) {
    return std::array<FunctionLoop, sizeof...(kPlaces)>{
        &function_loop<static_cast<Function>(kFirst + kPlaces)>...};
  }(std::make_integer_sequence<int, static_cast<int>(kLastFunction) - kFirst + 1>());
  return loops.at(static_cast<int>(function) - kFirst);
}

void load_tile(Element element, bool as_integer, const void* from, const Tile& tile, float* to) {
  static const auto loops = []<int... kPlaces>(std::integer_sequence<int, kPlaces...>) {
    return std::array{&load_loop<static_cast<Element>(kPlaces)>...};
  }(std::make_integer_sequence<int, static_cast<int>(Element::kBfloat16) + 1>());
  if (!as_integer) return loops[static_cast<int>(element)](from, tile, to);
  if (element == Element::kInt32) return load_loop<Element::kFloat32>(from, tile, to);
  for (Index row = 0; row < tile.rows; ++row) {
    for (Index i = 0; i < tile.columns; ++i) {
      *to++ = load(element, true, from, row * tile.row_stride + i * tile.column_stride);
    }
  }
}

void store_tile(const float* from, Element element, void* to, const Tile& tile) {
  if (element == Element::kBfloat16) return store_loop<Element::kBfloat16>(from, to, tile);
  store_loop<Element::kFloat32>(from, to, tile);
}

void fold_tile(Fold fold, const float* from, float* to, const Tile& tile) {
  if (fold == Fold::kSum) return fold_loop<Fold::kSum>(from, to, tile);
  fold_loop<Fold::kMaximum>(from, to, tile);
}

void count_tile(std::uint32_t first, const Tile& tile, float* to) {
  count_loop(first, tile, to);
}

void run_cell_rows(const CellKernel& kernel, std::size_t first, std::size_t end) {
  std::visit(
      [&]<typename Kernel>(const Kernel& chosen) {
        using enum CellActivation;
        if (chosen.kind == kTanh) return cell_loop<Kernel, kTanh>(chosen, first, end);
        if (chosen.kind == kRelu) return cell_loop<Kernel, kRelu>(chosen, first, end);
        cell_loop<Kernel, kLinear>(chosen, first, end);
      },
      kernel);
}

}  // namespace stoker::trainer
