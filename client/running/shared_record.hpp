#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "client/link/crew.hpp"

namespace stoker {

// The answers to a question about a stream's files, which one stream works out and the others read.
// An entry gets room of its own, is written whole, and only then has its place published. So a
// leader that has been taken for dead may write on.
//
// Where nothing can be shared, or the answers outgrow their room, each stream leads by itself.
class SharedRecord {
 public:
  // All entries together have at most `most_bytes`, and may take `room_bytes`.
  SharedRecord(Crew& crew, std::string_view question, std::uint64_t entries,
               std::uint64_t most_bytes, std::uint64_t room_bytes);
  SharedRecord(const SharedRecord&) = delete;
  SharedRecord& operator=(const SharedRecord&) = delete;
  ~SharedRecord();

  // Waits for as long as a leader gets on. Nothing if this stream is to work out the rest itself.
  std::optional<std::span<const std::byte>> await(std::uint64_t entry, std::string_view task);
  bool is_leading() const { return hold_.has_value(); }
  void put(std::uint64_t entry, std::span<const std::byte> bytes);

 private:
  std::optional<std::span<const std::byte>> find(std::uint64_t entry) const;
  Shared<std::uint64_t>& place_of(std::uint64_t entry) const;
  void stop_leading();

  Crew& crew_;
  std::uint64_t entries_;
  std::uint64_t room_bytes_;
  std::unique_ptr<JointSegment> segment_;
  Mapping mapping_;
  std::optional<JointWork> work_;
  std::optional<JointWork::Hold> hold_;
};

// Fills `answer`: from a sharer, or else by `work_out`, which says whether others may have it.
void work_out_once(Crew& crew, std::string_view question, std::string_view task,
                   std::span<std::byte> answer, std::uint64_t room_bytes,
                   const std::function<bool()>& work_out);

}  // namespace stoker
