#include "loader_worker/survey/identify.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "common/plan/permutation.hpp"
#include "loader_worker/store/mount.hpp"

namespace stoker {
namespace {

std::uint64_t hash_of_name(std::string_view name) {
  return hash_bytes(std::as_bytes(std::span(name)));
}

std::uint64_t hash_of_stamp(const FileStamp& stamp) {
  static_assert(std::has_unique_object_representations_v<FileStamp>);
  return hash_bytes(std::as_bytes(std::span(&stamp, 1)));
}

// This very program, and the libraries by which it undoes filters.
std::optional<std::uint64_t> hash_of_build(const Format& format) {
  const std::optional<FileStamp> program = stamp_of("/proc/self/exe");
  if (!program) return std::nullopt;
  const char* plugins = std::getenv("HDF5_PLUGIN_PATH");
  return derive_key({hash_of_stamp(*program),
                     hash_of_name(fmt::format("{} {} {}", STOKER_VERSION, format.version(),
                                              plugins == nullptr ? "" : plugins))});
}

// Two changes within a tick of the file system's clock leave the same times. A short tick is waited
// out.
bool will_stamp_show_a_change(const FileStamp& stamp) {
  const auto now = [] { return std::chrono::system_clock::now().time_since_epoch(); };
  if (!was_at_rest(stamp, now() + kShortClockTick)) return false;
  if (!was_at_rest(stamp, now())) std::this_thread::sleep_for(kShortClockTick);
  return true;
}

// The kernel gives no lease on such a file.
bool is_open_for_writing(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  fcntl(file.get(), F_SETSIG, SIGURG);  // for a writer that comes meanwhile; SIGIO would be fatal
  return fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

struct KnownStamps {
  std::vector<std::uint64_t> hashes;
  std::vector<bool> are_telling;
};

KnownStamps weigh_stamps(const Catalog& catalog, Pulse& pulse) {
  const std::uint32_t count = catalog.files().count;
  std::vector<bool> can_be_mapped(count);
  for (const Source& source : catalog.sources()) {
    if (catalog.layout_of(source).route == Route::kContiguous)
      can_be_mapped[source.data_file] = true;
  }
  KnownStamps stamps;
  std::map<std::uint64_t, std::int64_t> systems;  // by device
  for (std::uint32_t number = 0; number < count; ++number) {
    const KnownFile file = catalog.file(number);
    pulse.set_place(file.path, 0);
    pulse.step();
    const auto [system, is_new] = systems.try_emplace(file.stamp.device, kFuseMagic);
    if (struct statfs found{};
        is_new && pulse.while_reading([&] { return statfs(file.path.c_str(), &found); }) == 0)
      system->second = found.f_type;
    // FUSE may give two files one inode.
    stamps.hashes.push_back(
        derive_key({hash_of_stamp(file.stamp),
                    hash_of_name(system->second == kFuseMagic ? file.path : std::string())}));
    // Writes through a mapping move the times only now and then, and on tmpfs perhaps never.
    const bool may_be_written_unseen =
        can_be_mapped[number] && ((system->second == TMPFS_MAGIC && file.path.ends_with(".npy")) ||
                                  (catalog.header().is_watched && is_open_for_writing(file.path)));
    stamps.are_telling.push_back(!may_be_written_unseen && will_stamp_show_a_change(file.stamp));
  }
  return stamps;
}

}  // namespace

Identities identify(const Catalog& catalog, const Format& format, Pulse& pulse) {
  const std::optional<std::uint64_t> build = hash_of_build(format);
  if (!build) return {};
  const KnownStamps stamps = weigh_stamps(catalog, pulse);
  const auto has_telling_stamps = [&](const Source& source) {
    bool are_telling =
        stamps.are_telling[source.named_file] && stamps.are_telling[source.data_file];
    for (std::uint32_t other = 0; other < source.other_files; ++other)
      are_telling = are_telling && stamps.are_telling[source.first_other_file + other];
    return are_telling;
  };
  const std::function<void()> step = [&] { pulse.step(); };
  Identities identities{.parts = catalog.hash_of_parts(step)};
  identities.whole = identities.parts;
  for (std::size_t field = 0; field < catalog.field_count(); ++field) {
    std::optional<std::uint64_t>& identity = identities.fields.emplace_back();
    if (std::ranges::all_of(catalog.sources_of(field), has_telling_stamps))
      identity = derive_key({*build, catalog.hash_of_field(field, stamps.hashes, step)});
    if (!identity) identities.whole.reset();
    if (identities.whole) identities.whole = derive_key({*identities.whole, *identity});
  }
  return identities;
}

}  // namespace stoker
