// How one field's rows become its part of a batch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/survey.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

enum class Access : std::uint8_t {
  kByRow,   // read from the file for each batch
  kCached,  // decoded once, and kept
  kPooled,  // decoded a pool at a time
};

// What a batch holds for a field. The last two serve the passes that a stream makes as it opens.
enum class Product : std::uint8_t {
  kValues,
  kHasMissing,  // a bool for each sample
  kMoments,     // Moments for each place along the last axis, over the whole batch
};

struct Moments {
  double count = 0;
  double mean = 0;
  double squared_deviations = 0;
};

// How stored values become those of a batch, in this order.
struct Conversion {
  DType from = DType::kFloat32;
  DType to = DType::kFloat32;
  bool fills_missing = false;
  double fill = 0;
  bool scales = false;
  double scale = 1;
  double offset = 0;
  std::vector<double> mean;  // along the last axis; empty without `normalize`
  std::vector<double> deviation;

  bool has_arithmetic() const { return scales || !mean.empty(); }
  bool is_copy() const { return from == to && !fills_missing && !has_arithmetic(); }
};

struct FieldPlan {
  std::string name;
  std::uint32_t surveyed = 0;  // its place in the survey and the catalog
  std::uint64_t row_values = 0;
  std::uint64_t stored_width = 1;      // of a row's last axis
  std::vector<std::uint64_t> columns;  // empty: all
  std::uint64_t first_step = 0;        // in the window
  std::uint64_t steps = 1;
  bool refuses_missing = false;
  Conversion conversion;
  std::uint64_t one_hot = 0;  // classes
  Product product = Product::kValues;
  DType dtype = DType::kFloat32;  // as delivered
  Shape shape;                    // of one sample, as delivered

  bool needs_library = false;  // in any file
  Access access = Access::kByRow;
  std::uint64_t pool_offset = 0;    // in the cache, or in each pool
  std::uint64_t buffer_offset = 0;  // in each buffer of the ring

  std::uint64_t width() const { return columns.empty() ? stored_width : columns.size(); }
  std::uint64_t row_bytes() const {
    return saturating_product(row_values, dtype_size(conversion.from));
  }
  std::uint64_t stored_sample_bytes() const { return saturating_product(row_bytes(), steps); }
  std::uint64_t sample_bytes() const {
    return saturating_product(element_count(shape), dtype_size(dtype));
  }
  std::uint64_t batch_bytes(std::uint64_t samples) const {
    return product == Product::kMoments ? width() * sizeof(Moments)
                                        : saturating_product(sample_bytes(), samples);
  }
  // Whether a sample's rows, as they are held, are what is delivered.
  bool is_copy() const {
    return product == Product::kValues && columns.empty() && one_hot == 0 && conversion.is_copy();
  }
};

// Checks a field's keys against its data; what doesn't suit is a SpecError. `missing` is what NaN
// does unless the field says.
FieldPlan plan_field(const FieldSpec& spec, const Survey& survey, std::uint32_t surveyed,
                     const std::optional<Window>& window, Missing missing = Missing::kKeep);

}  // namespace stoker
