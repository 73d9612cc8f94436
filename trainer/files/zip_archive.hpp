#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace stoker::trainer {

struct ZipMember {
  const char* name;
  std::string_view content;
};

// The bytes of an archive without compression. The same members give the same bytes.
std::string make_zip(std::span<const ZipMember> members);

// Empty if the archive has no such member. Throws a SpecError if it is unreadable or damaged.
std::optional<std::string> read_zip_member(const std::filesystem::path& archive, const char* name);

}  // namespace stoker::trainer
