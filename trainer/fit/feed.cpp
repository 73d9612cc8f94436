#include "trainer/fit/feed.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

std::string way_out(double value, const ValueCheck& check) {
  const ValueRange& range = check.range;
  if (!ValueRange().holds(value))
    return "A model needs numbers that are finite as float32: repair or remove the row.";
  if (!check.layer.empty()) {
    return fmt::format(
        R"(It is an id for {}, and those are whole numbers from 0 to {}: change the layer, or the field's "offset".)",
        check.layer, static_cast<std::uint64_t>(range.most));
  }
  if (range.whole) {
    return fmt::format(
        "The model has {} classes, so labels are whole numbers from 0 to {}: change its "
        R"(output, or the field's "offset".)",
        range.most + 1, range.most);
  }
  return fmt::format(
      R"(This loss takes targets from 0 to {}: change it, or the field's "scale" and "offset".)",
      format_count(static_cast<std::uint64_t>(range.most)));
}

}  // namespace

Feed::Feed(Backend& backend, Stream& stream, std::string name,
           const std::vector<std::size_t>& arrays)
    : backend_(backend),
      stream_(stream),
      name_(std::move(name)),
      forms_(array_forms(stream, arrays)) {
  std::vector<std::size_t> field_bytes;
  for (const std::size_t place : arrays) {
    const auto known = std::ranges::find(fields_, place, &UsedField::place);
    field_of_array_.push_back(static_cast<std::size_t>(known - fields_.begin()));
    if (known != fields_.end()) continue;
    const FieldInfo& info = stream.fields()[place];
    fields_.push_back({place, element_of(info.dtype), element_count(info.shape)});
    const std::size_t values = largest_batch(stream) * fields_.back().sample_values;
    field_bytes.push_back(values * dtype_size(info.dtype));
  }
  uploader_ = backend.uploader(stream.ring_memory(), field_bytes);
}

void Feed::prepare(Learner& learner, Purpose purpose) const {
  for (const std::size_t samples : batch_sizes(stream_)) learner.prepare(form(purpose, samples));
}

FedBatch Feed::next() {
  const Instant asked = Clock::now();
  FedBatch fed{stream_.next(), Clock::now() - asked};
  std::vector<std::span<const std::byte>> bytes;
  bytes.reserve(fields_.size());
  for (const UsedField& field : fields_) bytes.emplace_back(fed.batch.fields[field.place]);
  uploader_->upload(bytes);
  const std::vector<const void*> addresses = uploader_->receive();
  for (const std::size_t field : field_of_array_) fed.arrays.push_back(addresses[field]);
  return fed;
}

void Feed::refuse_values(const FedBatch& fed, const ValueCheck& check) const {
  if (check.are_magnitudes) {
    throw DataError(fmt::format(
        R"({} met an integer too large for float32, in which the trainer computes, in the batch of "{}" that starts with row {}. Keep them below 2^24, or cast them to float32 first.)",
        check.layer, name_, format_count(fed.batch.indices.front())));
  }
  if (!check.array) {
    throw DataError(fmt::format(
        R"({} takes whole numbers from 0 to {} as ids, and got another in the batch of "{}" that starts with row {}. Change the layer, or what it reads.)",
        check.layer, static_cast<std::uint64_t>(check.range.most), name_,
        format_count(fed.batch.indices.front())));
  }
  const UsedField& field = fields_[field_of_array_[*check.array]];
  const std::string& name = stream_.fields()[field.place].name;
  const std::byte* values = fed.batch.fields[field.place].data();
  for (std::size_t i = 0; i < fed.batch.size() * field.sample_values; ++i) {
    const auto place = static_cast<std::ptrdiff_t>(i);
    const double value = is_integer(field.element)
                             ? read_number<double>(field.element, values, place)
                             : read_number(field.element, values, place);
    if (check.range.holds(value)) continue;
    const auto row = static_cast<std::uint64_t>(fed.batch.indices[i / field.sample_values]);
    const std::string shown = is_integer(field.element) ? fmt::to_string(value)
                                                        : fmt::to_string(static_cast<float>(value));
    throw DataError(fmt::format(R"(the field "{}" of "{}" holds {} in row {}. {})", name, name_,
                                std::isnan(value) ? "NaN" : shown, format_count(row),
                                way_out(value, check)));
  }
  throw Error(fmt::format(R"(the field "{}" was damaged on its way to {}. Check that device.)",
                          name, backend_.name()));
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

std::vector<ArrayForm> array_forms(const Stream& stream, const std::vector<std::size_t>& arrays) {
  std::vector<ArrayForm> forms;
  forms.reserve(arrays.size());
  for (const std::size_t place : arrays) {
    forms.push_back({element_of(stream.fields()[place].dtype), stream.fields()[place].shape});
  }
  return forms;
}

}  // namespace stoker::trainer
