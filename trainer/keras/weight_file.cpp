#include "trainer/keras/weight_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {

void write_weights(Hdf5File& file, const std::string& prefix, const Parameters& parameters,
                   std::span<const float> values) {
  for (const Weight& weight : parameters.weights) {
    file.write(prefix + weight.path, weight.shape, weight.part_of(values));
  }
}

void read_weight(const Hdf5File& file, const std::string& path, const Weight& weight,
                 const std::string& origin, std::span<float> all) {
  const auto shape = file.shape(path);
  if (shape != weight.shape) {
    throw SpecError(fmt::format(
        R"({}: "{}" is {}, but the model needs {}. Use a file that was saved from this model.)",
        origin, path, shape ? format_shape(*shape) : "missing", format_shape(weight.shape)));
  }
  file.read(path, weight.part_of(all));
  if (!std::ranges::all_of(weight.part_of(all), [](float x) { return std::isfinite(x); })) {
    throw SpecError(
        fmt::format(R"({}: "{}" holds NaN or infinity. Start from other weights.)", origin, path));
  }
}

std::vector<float> read_weights(const Hdf5File& file, const std::string& prefix,
                                const Parameters& parameters, const std::string& origin) {
  std::vector<float> values(parameters.weight_floats);
  for (const Weight& weight : parameters.weights) {
    read_weight(file, prefix + weight.path, weight, origin, values);
  }
  return values;
}

}  // namespace stoker::trainer
