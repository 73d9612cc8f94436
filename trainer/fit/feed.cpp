#include "trainer/fit/feed.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/plan/schedule.hpp"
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

bool has_whole_batches(const Stream& stream, const Ranks& ranks) {
  return stream.plan().world_size < ranks.count();
}

}  // namespace

Feed::Feed(Backend& backend, Ranks& ranks, Stream& stream, std::string name,
           const std::vector<std::size_t>& arrays)
    : backend_(backend),
      ranks_(ranks),
      stream_(stream),
      name_(std::move(name)),
      forms_(array_forms(stream, arrays)),
      sizes_(batch_sizes(stream, ranks)) {
  std::vector<std::size_t> field_bytes;
  for (const std::size_t place : arrays) {
    const auto known = std::ranges::find(fields_, place, &UsedField::place);
    field_of_array_.push_back(static_cast<std::size_t>(known - fields_.begin()));
    if (known != fields_.end()) continue;
    const FieldInfo& info = stream.fields()[place];
    const std::size_t sample_values = element_count(info.shape);
    fields_.push_back(
        {place, element_of(info.dtype), sample_values, sample_values * dtype_size(info.dtype)});
    field_bytes.push_back(sizes_.front().samples * fields_.back().sample_bytes);
  }
  uploader_ = backend.uploader(stream.ring_memory(), field_bytes);
}

void Feed::prepare(Learner& learner, Purpose purpose) const {
  for (const BatchSize& size : sizes_) learner.prepare(form(purpose, size));
}

FedBatch Feed::next() {
  const Instant asked = Clock::now();
  FedBatch fed{stream_.next()};
  if (ranks_.are_several()) {
    ranks_.require_same(fmt::format("{} {}", name_, fed.batch.number),
                        "come to another step than rank 0. Run all on the same kind of hardware.");
  }
  fed.waited = Clock::now() - asked;
  const bool ends_pass = (fed.batch.number + 1) % batches_per_pass(stream_.plan()) == 0;
  fed.size = ends_pass ? sizes_.back() : sizes_.front();
  std::vector<std::span<const std::byte>> bytes;
  bytes.reserve(fields_.size());
  for (const UsedField& field : fields_) {
    bytes.push_back(fed.batch.fields[field.place].subspan(fed.size.first * field.sample_bytes,
                                                          fed.size.samples * field.sample_bytes));
  }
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

std::vector<BatchSize> batch_sizes(const Stream& stream, const Ranks& ranks) {
  const stoker::Plan& plan = stream.plan();
  const std::uint64_t full = plan.batch_size * plan.world_size;
  const auto size_of = [&](std::uint64_t batch) -> BatchSize {
    const Positions positions = batch_positions(plan, batch);
    if (!ranks.are_several()) return {positions.count};
    if (has_whole_batches(stream, ranks)) {
      const std::size_t first = share_start(positions.count, ranks.rank(), ranks.count());
      const std::size_t own = share_start(positions.count, ranks.rank() + 1, ranks.count()) - first;
      return {std::max<std::size_t>(own, 1), {own, positions.count}, first};
    }
    const std::size_t own = positions.count - positions.padding;
    return {std::max<std::size_t>(own, 1),
            {own, std::min(full, plan.samples.count - batch * full)}};
  };
  if (batches_per_pass(plan) == 0) {
    throw SpecError(R"(this "rank" gets no sample. Lower "world_size", or set "pad" to true.)");
  }
  return {size_of(0), size_of(batches_per_pass(plan) - 1)};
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
