#include "trainer/fit/feed.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

std::string way_out(float value, ValueRange range) {
  if (!std::isfinite(value))
    return "A model needs numbers that are finite as float32: repair or remove the row.";
  if (range.whole) {
    return fmt::format(
        "The model has {} classes, so labels are whole numbers from 0 to {}: change its "
        R"(output, or the field's "offset".)",
        range.most + 1, range.most);
  }
  return R"(This loss takes targets from 0 to 1: change it, or the field's "scale" and "offset".)";
}

}  // namespace

Feed::Feed(Backend& backend, Stream& stream, std::string name,
           const std::vector<std::size_t>& arrays)
    : backend_(backend), stream_(stream), name_(std::move(name)) {
  std::vector<std::size_t> field_bytes;
  for (const std::size_t place : arrays) {
    const auto known = std::ranges::find(fields_, place, &UsedField::place);
    field_of_array_.push_back(static_cast<std::size_t>(known - fields_.begin()));
    if (known != fields_.end()) continue;
    const FieldInfo& info = stream.fields()[place];
    UsedField& field =
        fields_.emplace_back(UsedField{place, info.dtype, element_count(info.shape)});
    const std::size_t values = largest_batch(stream) * field.sample_values;
    if (info.dtype != DType::kFloat32) field.converted = backend.allocate(values);
    field_bytes.push_back(values * dtype_size(info.dtype));
  }
  uploader_ = backend.uploader(stream.ring_memory(), field_bytes);
}

FedBatch Feed::next() {
  FedBatch fed{stream_.next()};
  fed.examples.samples = fed.batch.size();
  std::vector<std::span<const std::byte>> bytes;
  bytes.reserve(fields_.size());
  for (const UsedField& field : fields_) bytes.emplace_back(fed.batch.fields[field.place]);
  uploader_->upload(bytes);
  return fed;
}

void Feed::make_examples(FedBatch& fed) {
  std::vector<const void*> addresses = uploader_->receive();
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const UsedField& field = fields_[i];
    if (!field.converted) continue;
    backend_.run(ConvertToFloat{fed.batch.size() * field.sample_values, field.dtype, addresses[i],
                                field.converted->get()});
    addresses[i] = field.converted->get();
  }
  for (const std::size_t field : field_of_array_) {
    fed.examples.arrays.push_back(static_cast<const float*>(addresses[field]));
  }
}

void Feed::refuse_values(const FedBatch& fed, std::size_t array, ValueRange range) const {
  const UsedField& field = fields_[field_of_array_[array]];
  const std::string& name = stream_.fields()[field.place].name;
  for (std::size_t i = 0; i < fed.batch.size() * field.sample_values; ++i) {
    const float value = read_as_float(field.dtype, fed.batch.fields[field.place].data(), i);
    if (range.holds(value)) continue;
    const auto row = static_cast<std::uint64_t>(fed.batch.indices[i / field.sample_values]);
    throw DataError(fmt::format(R"(the field "{}" of "{}" holds {} in row {}. {})", name, name_,
                                std::isnan(value) ? "NaN" : fmt::to_string(value),
                                format_count(row), way_out(value, range)));
  }
  throw Error(fmt::format(R"(the field "{}" was damaged on its way to {}. Check that device.)",
                          name, backend_.name()));
}

void Feed::require_finite(const FedBatch& fed) const {
  for (std::size_t array = 0; array < field_of_array_.size(); ++array) {
    const UsedField& field = fields_[field_of_array_[array]];
    if (dtype_kind(field.dtype) != NumberKind::kFloat) continue;
    const std::byte* values = fed.batch.fields[field.place].data();
    for (std::size_t i = 0; i < fed.batch.size() * field.sample_values; ++i) {
      if (!std::isfinite(read_as_float(field.dtype, values, i))) refuse_values(fed, array, {});
    }
  }
}

std::size_t largest_batch(const Stream& stream) {
  return std::min(stream.spec().batch_size, stream.sample_count());
}

std::vector<std::size_t> batch_sizes(const Stream& stream) {
  std::vector<std::size_t> sizes{largest_batch(stream)};
  const std::uint64_t rest = stream.sample_count() % stream.spec().batch_size;
  if (rest > 0 && rest < sizes.front() && !stream.spec().drop_last) sizes.push_back(rest);
  return sizes;
}

void prepare_for(Learner& learner, const Stream& stream, bool learn) {
  for (const std::size_t samples : batch_sizes(stream)) learner.prepare(samples, learn);
}

}  // namespace stoker::trainer
