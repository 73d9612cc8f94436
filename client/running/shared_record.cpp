#include "client/running/shared_record.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "client/link/progress_display.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

// After the head comes each entry's place, or 0. There lie its size and its bytes.
constexpr std::uint64_t kNumberBytes = sizeof(std::uint64_t);

std::uint64_t start_of_entries(std::uint64_t entries) {
  return JointWork::kHeadBytes + entries * kNumberBytes;
}

}  // namespace

SharedRecord::SharedRecord(Crew& crew, std::string_view question, std::uint64_t entries,
                           std::uint64_t most_bytes, std::uint64_t room_bytes)
    : crew_(crew), entries_(entries), room_bytes_(room_bytes) {
  const Sharing& sharing = crew.sharing;
  const std::uint64_t start = start_of_entries(entries);
  if (!sharing.identities.whole || start >= room_bytes) return;
  const std::uint64_t key = derive_key(
      {*sharing.identities.whole, hash_bytes(std::as_bytes(std::span(question))), entries});
  const std::uint64_t wanted =
      start + std::min(most_bytes, room_bytes) + entries * 2 * kNumberBytes;
  segment_ = JointSegment::join(key, std::min(wanted, room_bytes), sharing.sharer());
  if (!segment_ || !allocate_range(segment_->descriptor(), 0, start)) return;
  mapping_ = Mapping(segment_->descriptor());
  madvise(mapping_.bytes().data(), mapping_.bytes().size(), MADV_DONTFORK);
  work_.emplace(segment_->descriptor(), sharing.sharer());
}

SharedRecord::~SharedRecord() {
  stop_leading();
  if (work_ && find(0)) crew_.sharing.keep(std::move(segment_));
}

void SharedRecord::stop_leading() {
  if (hold_) std::erase(crew_.sharing.holds, &*hold_);
  hold_.reset();
}

Shared<std::uint64_t>& SharedRecord::place_of(std::uint64_t entry) const {
  return mapping_.as<Shared<std::uint64_t>>()[start_of_entries(entry) / kNumberBytes];
}

std::optional<std::span<const std::byte>> SharedRecord::find(std::uint64_t entry) const {
  const std::uint64_t place = place_of(entry).load(std::memory_order_acquire);
  if (place == 0) return std::nullopt;
  return mapping_.bytes().subspan(place + kNumberBytes,
                                  mapping_.as<std::uint64_t>()[place / kNumberBytes]);
}

std::optional<std::span<const std::byte>> SharedRecord::await(std::uint64_t entry,
                                                              std::string_view task) {
  if (!work_ || hold_) return std::nullopt;
  if (const auto found = find(entry)) return found;
  ProgressDisplay display = display_for_a_wait();
  const std::string caption = fmt::format("{}, in another stream", task);
  for (;;) {
    const std::uint32_t heard = work_->bell().listen();
    if (const auto found = find(entry)) return found;
    if (work_->is_done(0)) return find(entry);  // no more will come
    if (std::optional<JointWork::Hold> hold = work_->take_if_left(0)) {
      if (const auto found = find(entry)) return found;
      crew_.sharing.holds.push_back(&hold_.emplace(std::move(*hold)));
      return std::nullopt;
    }
    work_->bell().wait(heard, std::chrono::milliseconds(25));
    display.show_count(caption, entry, entries_);
    crew_.sharing.renew_holds();
    crew_.keep_daemon_in_sight();
    crew_.allow_interruption();
  }
}

void SharedRecord::put(std::uint64_t entry, std::span<const std::byte> bytes) {
  if (!hold_) return;
  const std::uint64_t size = kNumberBytes + round_up(bytes.size(), kNumberBytes);
  const std::uint64_t place =
      start_of_entries(entries_) + work_->used_bytes().fetch_add(size, std::memory_order_relaxed);
  if (place + size > std::min<std::uint64_t>(mapping_.bytes().size(), room_bytes_) ||
      !allocate_range(segment_->descriptor(), place, size)) {
    hold_->finish();
    return stop_leading();
  }
  mapping_.as<std::uint64_t>()[place / kNumberBytes] = bytes.size();
  std::ranges::copy(bytes, mapping_.bytes().subspan(place + kNumberBytes).begin());
  place_of(entry).store(place, std::memory_order_release);
  work_->bell().ring();
  if (!hold_->renew()) stop_leading();
}

void work_out_once(Crew& crew, std::string_view question, std::string_view task,
                   std::span<std::byte> answer, std::uint64_t room_bytes,
                   const std::function<bool()>& work_out) {
  const bool fits = start_of_entries(3) + answer.size() <= room_bytes;
  SharedRecord record(crew, question, 1, answer.size(), fits ? room_bytes : 0);
  const auto found = record.await(0, task);
  if (found && found->size() == answer.size()) {
    std::ranges::copy(*found, answer.begin());
    return;
  }
  // An empty entry tells the others not to wait in turn for what none will give.
  const bool is_for_all = work_out();
  record.put(0, is_for_all ? answer : std::span<std::byte>());
}

}  // namespace stoker
