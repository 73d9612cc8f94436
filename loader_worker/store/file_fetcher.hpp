#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/os/aligned_buffer.hpp"
#include "common/plan/plan.hpp"
#include "loader_worker/store/file_table.hpp"
#include "loader_worker/store/method.hpp"
#include "loader_worker/store/store.hpp"
#include "loader_worker/store/uring_reader.hpp"

namespace stoker {

// Gets bytes from files the fastest way there is: from a mapping if they are in the page cache,
// else by io_uring, else by pread.
class FileFetcher final : public Fetcher {
 public:
  FileFetcher(KnownFiles files, const Plan& plan, Pulse& pulse);

  void fetch(std::span<const Extent> extents, const Consume& consume) override;

  const std::byte* mapped_address(const Extent& extent) const override;
  void warm(std::uint32_t part, std::uint32_t parts) override;

 private:
  std::size_t merge_round(std::span<const Extent> extents);
  Method choose_method();
  bool seems_cached();
  bool seems_cold();
  // False if the round has short ones, and then does nothing.
  bool warm_long_runs();
  void read_round(const Consume& consume);
  void read_mapped(const Consume& consume);
  void read_with_pread(const Consume& consume);

  Pulse& pulse_;
  FileTable files_;
  std::optional<Method> forced_;
  bool exceeds_memory_;
  Method method_ = Method::kMapped;  // of the present round
  std::optional<std::unique_ptr<UringReader>> uring_;
  AlignedBuffer buffer_;
  std::vector<Read> reads_;
  std::vector<std::size_t> first_extents_;  // of each read, and then the round's end
  std::vector<std::uint64_t> file_ends_;    // for warming: in huge pages, were they end to end
  std::uint32_t rounds_until_mapping_ = 0;
  std::uint32_t mapping_backoff_ = 1;
  std::uint64_t probes_made_ = 0;
};

}  // namespace stoker
