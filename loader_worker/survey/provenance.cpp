#include "loader_worker/survey/provenance.hpp"

#include <fmt/core.h>
#include <hdf5.h>
#include <sys/stat.h>

#include "common/spec/surveyed_fields.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Unlike the time of modification, that of change can't be set back.
std::string describe_status(const struct stat& status) {
  return fmt::format("{} {} {} {} {}\n", status.st_dev, status.st_ino, status.st_size,
                     since_epoch(status.st_mtim).count(), since_epoch(status.st_ctim).count());
}

bool has_settled(const struct stat& status, WallTime time) {
  const auto tick = status.st_ctim.tv_nsec == 0 ? 2100ms : 25ms;  // of the file system's clock
  return since_epoch(status.st_ctim) + tick < time.time_since_epoch();
}

std::string describe_names(const std::vector<std::string>& names) {
  std::string text = fmt::format("{} names", names.size());
  for (const std::string& name : names) text += fmt::format(" {}:{}", name.size(), name);
  return text + '\n';
}

std::string describe_field(const FieldSpec& field) {
  return describe_names({field.name, field.dataset}) + describe_names(field.files) +
         describe_names(field.members) +
         fmt::format("{} {} {} {} {} {} {}\n", field.stacks_members, field.axis,
                     static_cast<int>(field.decode), field.dtype == DType::kFloat64,
                     field.has_arithmetic(), field.as_bytes, field.accepts_text);
}

}  // namespace

std::string describe_request(const StreamSpec& spec, const std::vector<std::string>& files) {
  // Entries hold structs as they lie in memory, so no other build may use them.
  struct stat program{};
  stat("/proc/self/exe", &program);
  std::string text = STOKER_VERSION " " H5_PACKAGE_VERSION " " + describe_status(program);
  for (const FieldSpec& field : spec.fields) text += describe_field(field);
  text += "chosen by\n";
  for (const FieldSpec& field : choosing_fields(spec).fields) text += describe_field(field);
  return text + describe_names(files);
}

std::optional<std::string> describe_files(const Catalog& catalog, WallTime read_from,
                                          Pulse& pulse) {
  std::string text;
  for (std::uint32_t file = 0; file < catalog.files().size(); ++file) {
    const std::string path = catalog.path(file);
    pulse.set_place(path, 0);
    pulse.step();
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || !has_settled(status, read_from) ||
        stamp_in(status) != catalog.files()[file].stamp) {
      return std::nullopt;
    }
    text += describe_names({path}) + describe_status(status);
  }
  return text;
}

}  // namespace stoker
