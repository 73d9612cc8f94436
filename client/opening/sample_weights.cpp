#include "client/opening/sample_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/text.hpp"

namespace stoker {

std::vector<double> read_weights(const ChoosingField& field, const RowSet& rows, ListRoom& room) {
  std::vector<double> weights;
  weights.reserve(rows.size());
  room.make_pass({field.plan}, rows, [&](const Batch& batch) {
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      const double weight = weights.emplace_back(std::bit_cast<double>(bits_of(batch, 0, sample)));
      if (std::isfinite(weight) && weight >= 0) continue;
      throw DataError(fmt::format(
          R"("{}" has the weight {} in row {}. Weights must be 0 or more; "missing" can replace NaN.)",
          field.dataset, weight, format_count(batch.indices[sample])));
    }
  });
  return weights;
}

std::vector<double> balance_classes(const ChoosingField& field, const RowSet& rows,
                                    ListRoom& room) {
  LabelTable labels;
  std::vector<std::uint32_t> classes;
  classes.reserve(rows.size());
  room.make_pass({field.plan}, rows, [&](const Batch& batch) {
    for (std::size_t sample = 0; sample < batch.size(); ++sample)
      classes.push_back(labels.count(label_of(bits_of(batch, 0, sample), field.plan.dtype), 1));
    room.require(0, labels, field.dataset, "classes");
  });
  std::vector<double> weights(classes.size());
  std::ranges::transform(classes, weights.begin(), [sizes = labels.sizes()](std::uint32_t which) {
    return 1 / static_cast<double>(sizes[which]);
  });
  return weights;
}

}  // namespace stoker
