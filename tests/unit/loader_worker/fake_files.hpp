// A store and a format whose files are arrays in memory, and which count what is asked of them.
#pragma once

#include <cstring>
#include <map>

#include "common/error.hpp"
#include "loader_worker/array/format.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// A table of int32, in which each cell holds value_at its place.
struct FakeTable {
  std::int32_t first_value = 0;
  ArrayFacts facts;
  std::map<std::string, Attribute> attributes;
  std::map<Shape, ChunkLocation> chunks;  // by origin

  std::int32_t value_at(std::uint64_t row, std::uint64_t column) const {
    return static_cast<std::int32_t>(first_value + row * facts.dims[1] + column);
  }
};

class FakeFiles final : public Store, public Format {
 public:
  // Contiguous unless `chunk` has extents.
  FakeTable& add(const std::string& path, const std::string& name, const Shape& dims,
                 const Shape& chunk = {}, std::int32_t first_value = 0);

  std::optional<FileStamp> stamp(const std::string& path) override;
  std::vector<std::string> list(const std::string& pattern) override;
  std::string find(const KnownFile& file) override { return file.path; }
  std::unique_ptr<Fetcher> fetcher(KnownFiles files, const Plan& plan) override;
  std::unique_ptr<File> open(const std::string& path, const std::string& wanted) override;

  struct Content {
    std::vector<std::int32_t> words{0};
    std::map<std::string, FakeTable> tables;
  };

  std::map<std::string, Content> contents;
  std::map<std::string, int> openings;
  std::vector<Extent> fetched;
};

}  // namespace stoker
