#include "trainer/files/zip_archive.hpp"

#include <fmt/format.h>
#include <zip.h>

#include <cstdio>
#include <memory>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

using Archive = std::unique_ptr<zip_t, decltype([](zip_t* archive) { zip_discard(archive); })>;
using Source =
    std::unique_ptr<zip_source_t, decltype([](zip_source_t* source) { zip_source_free(source); })>;
using File = std::unique_ptr<zip_file_t, decltype([](zip_file_t* file) { zip_fclose(file); })>;

constexpr std::time_t kMemberTime = 946'728'000;  // noon on the first day of 2000

std::string error_text(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

void expect(bool succeeded) {
  if (!succeeded) throw Error("libzip could not build an archive in memory. Free some memory.");
}

// Reads until the end, which is where libzip tests the checksum.
template <typename Read>
std::optional<std::string> read_all(const Read& read) {
  std::string content;
  std::string block(1 << 16, '\0');
  for (;;) {
    const zip_int64_t count = read(block.data(), block.size());
    if (count < 0) return std::nullopt;
    if (count == 0) return content;
    content.append(block, 0, static_cast<std::size_t>(count));
  }
}

void add_member(zip_t* archive, const ZipMember& member) {
  Source source(zip_source_buffer(archive, member.content.data(), member.content.size(), 0));
  expect(source != nullptr);
  const zip_int64_t index = zip_file_add(archive, member.name, source.get(), ZIP_FL_ENC_UTF_8);
  expect(index >= 0);
  std::ignore = source.release();  // the archive has it now
  expect(zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0);
  expect(zip_file_set_mtime(archive, index, kMemberTime, 0) == 0);
}

}  // namespace

std::string make_zip(std::span<const ZipMember> members) {
  const Source buffer(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  expect(buffer != nullptr);
  Archive archive(zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr));
  expect(archive != nullptr);
  zip_source_keep(buffer.get());  // the archive took the first reference
  for (const ZipMember& member : members) add_member(archive.get(), member);
  expect(zip_close(archive.get()) == 0);
  std::ignore = archive.release();

  zip_stat_t facts{};
  expect(zip_source_stat(buffer.get(), &facts) == 0 && zip_source_open(buffer.get()) == 0);
  std::string bytes(facts.size, '\0');
  expect(zip_source_read(buffer.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  expect(zip_source_close(buffer.get()) == 0);
  return bytes;
}

ZipArchive::ZipArchive(std::filesystem::path path) : path_(std::move(path)) {
  int code = 0;
  opened_ = Archive(zip_open(path_.c_str(), ZIP_RDONLY, &code));
  if (!opened_) refuse(error_text(code));
}

std::optional<std::string> ZipArchive::read(const char* name, std::uint64_t most_bytes) const {
  zip_stat_t facts{};
  if (zip_stat(opened_.get(), name, 0, &facts) != 0) return std::nullopt;
  if (facts.size > most_bytes) {
    throw SpecError(fmt::format("{}: its {} takes {}, and the limit is {}. Save the model again.",
                                path_.string(), name, format_bytes(facts.size),
                                format_bytes(most_bytes)));
  }
  const File file(zip_fopen(opened_.get(), name, 0));
  if (!file) refuse(zip_strerror(opened_.get()));
  std::uint64_t bytes = 0;
  auto content = read_all([&](char* block, std::size_t size) {
    const zip_int64_t count = zip_fread(file.get(), block, size);
    bytes += std::max<zip_int64_t>(count, 0);
    if (bytes > facts.size) refuse("a member is larger than it says");
    return count;
  });
  if (!content) refuse(zip_file_strerror(file.get()));
  return content;
}

void ZipArchive::refuse(std::string_view cause) const {
  throw SpecError(fmt::format("{}: cannot be read as an archive: {}. Save or copy it again.",
                              path_.string(), cause));
}

}  // namespace stoker::trainer
