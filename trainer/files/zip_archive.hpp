#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct zip;

namespace stoker::trainer {

struct ZipMember {
  const char* name;
  std::string_view content;
};

// The bytes of an archive without compression. The same members give the same bytes.
std::string make_zip(std::span<const ZipMember> members);

// Throws a SpecError if the archive is unreadable or damaged.
class ZipArchive {
 public:
  explicit ZipArchive(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  // Empty if there is no such member. One that is larger than `most_bytes` is refused.
  std::optional<std::string> read(const char* name, std::uint64_t most_bytes) const;

 private:
  [[noreturn]] void refuse(std::string_view cause) const;

  std::filesystem::path path_;
  std::shared_ptr<zip> opened_;
};

}  // namespace stoker::trainer
