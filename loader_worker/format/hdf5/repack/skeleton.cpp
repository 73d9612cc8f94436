#include "loader_worker/format/hdf5/repack/skeleton.hpp"

#include <fmt/format.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <filesystem>

#include "common/arithmetic.hpp"
#include "common/os/file_io.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/repack/output_driver.hpp"
#include "loader_worker/format/hdf5/repack/samples.hpp"
#include "loader_worker/format/hdf5/repack/values.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

// A smaller dataset is copied sooner than a stream opens. libhdf5 is slow at moving single rows.
constexpr std::uint64_t kLeastStreamedBytes = 4 * kMiB;
constexpr std::uint64_t kLeastStreamedShuffledRows = 1024;

bool is_streamed(const StoredObject& stored, const RepackBrief& brief) {
  if (!stored.is_self_contained || !stored.rows || stored.bytes == 0) return false;
  // A stream holds several whole rows at once.
  if (stored.bytes / *stored.rows > brief.memory_bytes / 32) return false;
  return stored.bytes >= kLeastStreamedBytes ||
         (stored.is_shuffled && *stored.rows >= kLeastStreamedShuffledRows);
}

// Streams see to their own.
void require_memory(const Contents& contents, const RepackBrief& brief) {
  for (const StoredObject& stored : contents.objects) {
    const std::uint64_t needed = ValueCopier::kMemoryPerCacheByte * stored.filtered_chunk_bytes;
    if (needed <= brief.memory_bytes || stored.bytes == 0 || is_streamed(stored, brief)) continue;
    throw SpecError(fmt::format(R"({} has chunks of {}. Set --memory to "{}MiB" or more.)",
                                Subject(brief.input, stored.path).text(),
                                format_bytes(stored.filtered_chunk_bytes),
                                divide_up(needed, kMiB)));
  }
}

void refuse_to_replace(const fs::path& needed, const RepackBrief& brief) {
  if (std::error_code missing; !fs::equivalent(needed, brief.output, missing)) return;
  throw SpecError(
      fmt::format("{}: the output would replace {}, which is part of the input. Choose "
                  "another name with -o.",
                  brief.output, needed.string()));
}

std::vector<InputStamp> stamp_inputs(const Hdf5File& input, const Contents& contents,
                                     const RepackBrief& brief, Pulse& pulse) {
  const FileStamp own = file_holding(input.id()).known().stamp;
  std::vector<InputStamp> stamps{{input.path(), own.bytes, own.modified_ns}};
  for (const std::string& path : contents.other_files) {
    pulse.step();
    refuse_to_replace(path, brief);
    const FileStamp stamp = stamp_of(path).value_or(FileStamp{});
    stamps.push_back({path, stamp.bytes, stamp.modified_ns});
  }
  return stamps;
}

// They are kept as they are, and a relative one starts at the file that holds it.
void check_external_links(const Contents& contents, const RepackBrief& brief, Skeleton& skeleton,
                          Pulse& pulse) {
  std::vector<std::string> broken;
  for (const StoredLink& link : contents.links) {
    if (link.type != H5L_TYPE_EXTERNAL) continue;
    pulse.step();
    const fs::path before = fs::path(brief.input).parent_path() / link.target_file;
    const fs::path after = fs::path(brief.output).parent_path() / link.target_file;
    refuse_to_replace(before, brief);
    if (std::error_code missing; stamp_of(before) && !fs::equivalent(before, after, missing))
      broken.push_back(link.path);
  }
  if (broken.empty()) return;
  skeleton.warnings.push_back(
      fmt::format("links lead to files beside the input: {}. Put those files beside the output.",
                  format_names(broken)));
}

std::uint64_t total_bytes(const Contents& contents) {
  std::uint64_t total = 0;
  for (const StoredObject& stored : contents.objects) total += std::min(stored.bytes, ~total);
  return total;
}

void require_room(int output, std::uint64_t bytes, const RepackBrief& brief) {
  struct statvfs disk{};
  // Some file systems don't count blocks.
  if (fstatvfs(output, &disk) != 0 || disk.f_blocks == 0) return;
  const std::uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
  if (bytes <= free_bytes) return;
  throw Error(fmt::format(
      "{}: the copy takes {}, but only {} are free there. Make room, or choose another place with "
      "-o.",
      brief.output, format_bytes(bytes), format_bytes(free_bytes)));
}

Vacancy vacancy_of(const StoredObject& stored, hid_t output, const RepackBrief& brief) {
  const Subject subject(brief.input, stored.path);
  const haddr_t address =
      H5Dget_offset(subject.own(H5Dopen2(output, stored.path.c_str(), H5P_DEFAULT)).get());
  require(address != HADDR_UNDEF, "a dataset that was allocated early has an address");
  return {stored.path,       address,           *stored.rows, stored.bytes / *stored.rows,
          stored.band_bytes, stored.is_shuffled};
}

// A contiguous dataset has no way to leave some rows unwritten.
void mark_unless_all_written(const Hdf5File& input, const StoredObject& stored, hid_t output) {
  const std::unique_ptr<Node> node = require_array(input, stored.path);
  const ArrayFacts& facts = *node->array();
  refuse_lost_chunks(*node, Subject(input.path(), stored.path).text());
  const bool is_filled = facts.has_fill_value && facts.storage != Storage::kVirtual;
  if (stored.bytes == 0 || is_filled || facts.hides_unwritten_rows ||
      is_written(*node, whole_box(facts)))
    return;
  const Subject subject(input.path(), stored.path);
  const Handle copy = subject.own(H5Dopen2(output, stored.path.c_str(), H5P_DEFAULT));
  subject.check(H5Oset_comment(copy.get(), comment_of(copy.get()).append(kNotAllWritten).c_str()));
}

// MATLAB keeps its header there.
void copy_user_block(DataFile& input, int output, std::uint64_t bytes, const RepackBrief& brief) {
  std::vector<std::byte> piece(std::min(bytes, kMiB));  // both are powers of two
  for (std::uint64_t offset = 0; offset < bytes; offset += piece.size()) {
    input.read(offset, piece);
    if (const int code = write_at(output, offset, piece)) throw_output_failure(brief.output, code);
  }
}

}  // namespace

Skeleton build_skeleton(const RepackBrief& brief, int output, SkeletonProgress& progress,
                        Pulse& pulse) {
  pulse.set_place(brief.input, 0);
  refuse_to_replace(brief.input, brief);
  const Hdf5File input(brief.input, pulse);
  Contents contents(input, pulse);
  Skeleton skeleton{.inputs = stamp_inputs(input, contents, brief, pulse)};
  if (brief.shuffle_seed) skeleton.warnings = choose_sample_datasets(input, brief.fields, contents);
  check_external_links(contents, brief, skeleton, pulse);
  require_memory(contents, brief);

  Handle access = start_output(output, brief.output, pulse);
  require_room(output, total_bytes(contents), brief);
  progress.copied_bytes.store(0, std::memory_order_relaxed);
  progress.total_bytes.store(total_bytes(contents), std::memory_order_relaxed);

  ObjectMaker maker(input, contents, std::move(access), pulse);
  ValueCopier copier(input, contents, maker, brief, progress, pulse);
  for (const StoredObject& stored : contents.objects) {
    pulse.step();
    copier.copy_attributes(stored);
    if (stored.kind != H5I_DATASET) continue;
    ++skeleton.datasets;
    mark_unless_all_written(input, stored, maker.file());
    if (stored.is_shuffled) skeleton.shuffled.push_back(stored.path);
    if (is_streamed(stored, brief)) {
      skeleton.vacancies.push_back(vacancy_of(stored, maker.file(), brief));
    } else {
      copier.copy_dataset(stored);
    }
  }
  maker.close();
  copy_user_block(file_holding(input.id()), output, maker.user_block_bytes(), brief);

  if (const std::set<std::string>& holders = copier.dangling(); !holders.empty()) {
    skeleton.warnings.push_back(
        fmt::format("references that lead nowhere have become null, in {}.",
                    format_names(std::vector(holders.begin(), holders.end()))));
  }
  return skeleton;
}

void require_same_inputs(const Skeleton& skeleton, Pulse& pulse) {
  for (const InputStamp& input : skeleton.inputs) {
    pulse.set_place(input.path, 0);
    pulse.step();
    const FileStamp now = stamp_of(input.path).value_or(FileStamp{});
    if (now.bytes != input.bytes || now.modified_ns != input.modified_ns)
      throw_file_changed(input.path);
  }
}

}  // namespace stoker
