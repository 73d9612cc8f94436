#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace stoker {

// Hashes of all that workers read a stream's rows by: their build, the catalog and the files'
// stamps. Where two streams have the same one, they read the same values.
struct Identities {
  // As the catalog numbers them. None if a file could change without its stamp.
  std::vector<std::optional<std::uint64_t>> fields;
  std::uint64_t parts = 0;
  std::optional<std::uint64_t> whole;  // of all those

  void serialize(auto& archive) { archive(fields, parts, whole); }
};

}  // namespace stoker
