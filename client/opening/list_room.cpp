#include "client/opening/list_room.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr const char* kStage = "choosing samples";
constexpr std::uint64_t kLeastRoomBytes = 256 * kKiB;  // within what any plan sets aside
constexpr std::uint64_t kMostBytesPerRow = 128;        // of all the lists together
constexpr std::chrono::milliseconds kTimeBetweenLooks{50};

}  // namespace

ListRoom::ListRoom(const Surveyed& stream)
    : stream_(stream),
      room_bytes_(std::max(room_for_lists(stream.spec.memory_bytes), kLeastRoomBytes)),
      next_look_(Clock::now() + kTimeBetweenLooks) {}

void ListRoom::hold(std::uint64_t bytes) {
  require(bytes);
  held_bytes_ += bytes;
}

void ListRoom::require(std::uint64_t bytes) {
  if (const Instant now = Clock::now(); now >= next_look_) {
    next_look_ = now + kTimeBetweenLooks;
    stream_.crew.allow_interruption();
  }
  if (held_bytes_ + bytes <= room_bytes_) return;
  const std::uint64_t memory_bytes = stream_.spec.memory_bytes;
  throw SpecError(fmt::format(
      R"("memory" is {}, too little for the list of this stream's samples, which is scattered or weighted. Set it to more than {}.)",
      format_bytes(memory_bytes), format_bytes(std::max(memory_bytes, 2 * (held_bytes_ + bytes)))));
}

void ListRoom::require(std::uint64_t bytes, const LabelTable& labels, const std::string& dataset,
                       const char* noun) {
  require(bytes);
  const std::uint64_t most = (room_bytes_ - held_bytes_ - bytes) / LabelTable::kBytesPerLabel;
  if (labels.sizes().size() > LabelTable::kMostLabels) {
    throw SpecError(fmt::format(R"("{}" has more than {} {}, the limit. Use a field with fewer.)",
                                dataset, format_count(LabelTable::kMostLabels), noun));
  }
  if (labels.sizes().size() <= most) return;
  throw SpecError(fmt::format(
      R"("{}" has more than {} {}, which is all that "memory" of {} holds: each value that differs is one. Use a field with fewer, or raise "memory" by {} bytes for each one more.)",
      dataset, format_count(most), noun, format_bytes(stream_.spec.memory_bytes),
      2 * LabelTable::kBytesPerLabel));
}

void ListRoom::make_pass(const std::vector<FieldPlan>& fields, const RowSet& rows,
                         const std::function<void(const Batch&)>& consume, bool is_tiled) {
  const std::uint64_t wanted_bytes = std::min(
      {room_bytes_, room_for_lists(stream_.spec.memory_bytes),
       is_tiled ? room_bytes_ : saturating_product(stream_.survey.rows, kMostBytesPerRow)});
  std::uint64_t spare_bytes = wanted_bytes;
  make_opening_pass(is_tiled ? stream_.tiled() : stream_, fields, rows, kStage, spare_bytes,
                    [&](const Batch& batch) {
                      if (spare_bytes < wanted_bytes)
                        room_bytes_ = std::max(spare_bytes, kLeastRoomBytes);
                      consume(batch);
                      require(0);
                    });
}

}  // namespace stoker
