#include "loader_worker/format/hdf5/hints.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/heap_objects.hpp"

namespace stoker {
namespace {

// Before a header lies what didn't fit beside the previous one. After it come a small group's tree,
// names and members, or a dataset's first values.
constexpr std::uint64_t kBytesBeforeHeader = 4 * kKiB;
constexpr std::uint64_t kBytesAroundHeader = 16 * kKiB;

void whatever_fails(const auto& hint) {
  const Hdf5Calls forgiven;
  // One that was met before the hint is still to be thrown.
  struct Restorer {
    ~Restorer() { exchange_driver_failure(earlier); }
    std::exception_ptr earlier;
  } const restorer{exchange_driver_failure(nullptr)};
  try {
    hint();
  } catch (const DataError&) {
    return;
  } catch (const Unreadable&) {
    return;
  }
}

std::uint64_t target_of(const H5L_info_t& link) {
  std::uint64_t address = 0;
  std::memcpy(&address, &link.u, sizeof address);  // or the start of a token, which is the same
  return address;
}

void add_linked_file(hid_t file, const std::string& path, const H5L_info_t& link,
                     std::vector<std::string>& names) {
  std::vector<char> value(link.u.val_size);
  const char* name = nullptr;
  if (H5Lget_val(file, path.c_str(), value.data(), value.size(), H5P_DEFAULT) >= 0 &&
      H5Lunpack_elink_val(value.data(), value.size(), nullptr, &name, nullptr) >= 0)
    names.emplace_back(name);
}

// One level at a time, so that each costs one round trip.
void expect_by_level(hid_t file, std::span<const std::string> paths) {
  DataFile& data = file_holding(file);
  hsize_t user_block = 0;
  H5Pget_userblock(Handle(H5Fget_create_plist(file)).get(), &user_block);
  std::vector<std::string> linked_files;
  // Each path, and how much of it is known to lie in this file.
  std::vector<std::pair<std::string_view, std::size_t>> unfinished;
  for (const std::string& path : paths) unfinished.emplace_back(path, 0);
  while (!unfinished.empty()) {
    std::vector<std::uint64_t> headers;
    for (const auto& [path, known] : std::exchange(unfinished, {})) {
      const std::size_t end = path.find('/', known + 1);
      const std::string step(path.substr(0, end));
      H5L_info_t link{};
      const bool exists = H5Lget_info(file, step.c_str(), &link, H5P_DEFAULT) >= 0;
      rethrow_driver_failure();
      if (exists && link.type == H5L_TYPE_EXTERNAL) add_linked_file(file, step, link, linked_files);
      if (!exists || link.type != H5L_TYPE_HARD) continue;
      headers.push_back(user_block + target_of(link));
      if (end != std::string_view::npos) unfinished.emplace_back(path, end);
    }
    // Only now, or looking up the next link might wait for bytes that it already has.
    for (const std::uint64_t header : headers)
      data.expect(header - std::min(header, kBytesBeforeHeader), kBytesAroundHeader);
  }
  expect_linked_files(std::move(linked_files), data.path());
}

}  // namespace

void expect_objects(hid_t file, std::span<const std::string> paths) {
  if (!file_holding(file).heeds_hints()) return;
  // For fewer, most of a group's tree would be fetched for nothing.
  if (paths.size() == kMostExpected) expect_walks_in(file);
  whatever_fails([&] { expect_by_level(file, paths); });
}

void expect_strings(hid_t dataset, const ArrayFacts& facts, const Box& box) {
  constexpr std::uint64_t kObjectHeaderBytes = 16;
  constexpr std::uint64_t kSmallestHeapBytes = 4 * kKiB;
  constexpr std::uint64_t kLargestHintBytes = 256 * kKiB;
  // A virtual dataset's heaps lie in other files.
  if (!facts.has_pointers || facts.storage == Storage::kVirtual ||
      !file_holding(dataset).heeds_hints())
    return;
  whatever_fails([&] {
    std::map<std::uint64_t, std::uint64_t> used_bytes;  // by heap
    for (const HeapObject& object : locate_heap_objects(dataset, facts.dims.size(), box)) {
      if (object.entries > 0) used_bytes[object.collection] += kObjectHeaderBytes + object.entries;
    }
    std::vector<Extent> heaps;
    heaps.reserve(used_bytes.size());
    // A heap's size is known only once it is read. Few are less than half full.
    for (const auto& [address, bytes] : used_bytes)
      heaps.push_back({0, address, std::clamp(2 * bytes, kSmallestHeapBytes, kLargestHintBytes)});
    expect_in_turn(dataset, std::move(heaps));
  });
}

VisitHints::VisitHints(const Hdf5File& file)
    : file_(file), is_heeded_(file_holding(file.id()).heeds_hints()) {}

void VisitHints::reach(const std::string& path) {
  if (!is_heeded_) return;
  const std::string prefix = path.substr(0, path.rfind('/') + 1);
  while (!groups_.empty() && !prefix.starts_with(groups_.back().prefix)) groups_.pop_back();
  if (groups_.empty() || groups_.back().prefix != prefix) {
    std::vector<std::string>& names = groups_.emplace_back(Group{prefix}).names;
    whatever_fails([&] {
      if (const auto group = file_.find(prefix)) names = group->children();
    });
    std::ranges::sort(names);
  }
  Group& group = groups_.back();
  look_ahead(file_, group.reached++, group.names.size(),
             [&](std::size_t index) { return prefix + group.names[index]; });
}

}  // namespace stoker
