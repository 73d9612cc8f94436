#include "trainer/results/event_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <cerrno>
#include <chrono>
#include <optional>
#include <string_view>
#include <utility>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/file_io.hpp"
#include "trainer/files/atomic_file.hpp"
#include "trainer/files/folder.hpp"

namespace stoker::trainer {
namespace {

static_assert(std::endian::native == std::endian::little);

// Each is a field's number times 8, plus its wire type, from event.proto and summary.proto.
constexpr char kEventWallTime = 1 << 3 | 1;
constexpr char kEventStep = 2 << 3 | 0;
constexpr char kEventFileVersion = 3 << 3 | 2;
constexpr char kEventSummary = 5 << 3 | 2;
constexpr char kEventSessionLog = 7 << 3 | 2;
constexpr char kSessionStatus = 1 << 3 | 0;
constexpr char kSummaryValue = 1 << 3 | 2;
constexpr char kValueTag = 1 << 3 | 2;
constexpr char kValueScalar = 2 << 3 | 5;
constexpr std::uint64_t kSessionStart = 1;

constexpr std::size_t kTimeBytes = 1 + sizeof(double);
constexpr std::size_t kRecordHeadBytes = sizeof(std::uint64_t) + sizeof(std::uint32_t);
constexpr std::size_t kRecordFrameBytes = kRecordHeadBytes + sizeof(std::uint32_t);

std::string fixed_bytes(auto number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint_bytes(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string nested_field(char key, const std::string& content) {
  return key + varint_bytes(content.size()) + content;
}

std::string with_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc32c;
  crc32c.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t masked = std::rotr<std::uint32_t>(crc32c.checksum(), 15) + 0xA282EAD8U;
  return std::string(bytes) + fixed_bytes(masked);
}

std::string record_of(std::string_view event) {
  return with_checksum(fixed_bytes(std::uint64_t{event.size()})) + with_checksum(event);
}

// Empty if the first record is torn.
std::optional<std::string_view> first_event(std::string_view records) {
  std::uint64_t size = 0;
  records.copy(reinterpret_cast<char*>(&size), sizeof size);
  if (records.size() < kRecordFrameBytes || size > records.size() - kRecordFrameBytes) return {};
  const std::string_view event = records.substr(kRecordHeadBytes, size);
  if (size < kTimeBytes || !records.starts_with(record_of(event))) return {};
  return event;
}

double wall_seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

std::vector<std::filesystem::path> EventFile::files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files = plain_files_in(folder);
  std::erase_if(files, [](const auto& file) {
    return fnmatch("events.out.tfevents.*.stoker", file.filename().c_str(), 0) != 0;
  });
  return files;
}

EventFile::EventFile(std::filesystem::path folder) : folder_(std::move(folder)) {
  add_event(nested_field(kEventFileVersion, "brain.Event:2"));
  // At this, a running TensorBoard forgets the run that this one replaces.
  add_event(nested_field(kEventSessionLog, kSessionStatus + varint_bytes(kSessionStart)));
}

void EventFile::add(const std::string& tag, std::uint64_t step, double value, Value kind) {
  const std::string scalar =
      nested_field(kValueTag, tag) + kValueScalar + fixed_bytes(static_cast<float>(value));
  add_event(kEventStep + varint_bytes(step) +
                nested_field(kEventSummary, nested_field(kSummaryValue, scalar)),
            kind == Value::kLasting ? 0 : sizeof(float));
}

void EventFile::add_event(std::string fields, std::size_t changing_bytes) {
  const std::size_t lasting_bytes = fields.size() - changing_bytes;
  unwritten_.push_back({wall_seconds_now(), std::move(fields), lasting_bytes});
}

void EventFile::flush() {
  if (file_.empty()) take_over();
  if (unwritten_.empty()) return;
  std::string records;
  for (const Event& event : unwritten_) {
    records += record_of(kEventWallTime + fixed_bytes(event.wall_seconds) + event.rest);
  }
  make_folder(folder_);
  const Descriptor file(open(file_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  // If someone has removed it, the next run fills in what is lacking.
  const off_t found_bytes = file ? lseek(file.get(), 0, SEEK_END) : -1;
  const off_t end = std::min(found_bytes, static_cast<off_t>(file_bytes_));
  const auto append = [&] {
    errno = write_at(file.get(), end, std::as_bytes(std::span(records)));
    return errno == 0;
  };
  if (end < 0 || ftruncate(file.get(), end) != 0 || !append() || fdatasync(file.get()) != 0 ||
      (end == 0 && !sync_directory(folder_))) {
    throw_errno(fmt::format("cannot write {}", file_.string()));
  }
  file_bytes_ = end + records.size();
  unwritten_.clear();
}

void EventFile::take_over() {
  for (const std::filesystem::path& file : files_in(folder_)) {
    if (!file_.empty() || !continue_file(file)) remove_file(file);
  }
  // TensorBoard reads a folder's files in the order of their names.
  if (!file_.empty()) return;
  file_ = folder_ / fmt::format("events.out.tfevents.{:.6f}.stoker", wall_seconds_now());
}

bool EventFile::continue_file(const std::filesystem::path& file) {
  const std::string content = read_whole_file(file);
  std::size_t whole_bytes = 0;
  auto next = unwritten_.begin();
  for (; const auto event = first_event(std::string_view(content).substr(whole_bytes)); ++next) {
    if (next == unwritten_.end() ||
        !event->substr(kTimeBytes).starts_with(next->rest.substr(0, next->lasting_bytes))) {
      return false;
    }
    whole_bytes += kRecordFrameBytes + event->size();
  }
  unwritten_.erase(unwritten_.begin(), next);
  file_ = file;
  file_bytes_ = whole_bytes;
  return true;
}

}  // namespace stoker::trainer
