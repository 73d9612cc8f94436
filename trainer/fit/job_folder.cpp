#include "trainer/fit/job_folder.hpp"

#include <fmt/format.h>
#include <libdeflate.h>

#include <nlohmann/json.hpp>

#include "common/protocol/job_files.hpp"
#include "trainer/files/atomic_file.hpp"

namespace stoker::trainer {
namespace {

std::string digest_of(std::string_view content) {
  return fmt::format("{:08x} {}\n", libdeflate_crc32(0, content.data(), content.size()),
                     content.size());
}

// With the name, since the run that is to be replaced may have the same bytes under the other.
std::string claim_to(const std::filesystem::path& checkpoint, const std::string& digest) {
  return checkpoint.filename().string() + ' ' + digest;
}

}  // namespace

Json JobFolder::read_job(const std::filesystem::path& job_file) const {
  const std::filesystem::path copy = path_ / kJobTextFile;
  if (!exists(copy)) write_atomically(copy, read_json_text(job_file));
  return parse_json_text(read_json_text(copy), job_file);
}

bool JobFolder::is_of_format_1() const {
  return read_json_file(path_ / kJobRecordFile).at("format") == 1;
}

bool JobFolder::is_claimed() const {
  return exists(path_ / kJobClaimedFile);
}

void JobFolder::settle_claim(const std::filesystem::path& output) {
  const std::filesystem::path claiming = path_ / kJobClaimingFile;
  if (!exists(claiming)) return;
  const std::string claim = read_whole_file(claiming);
  for (const std::filesystem::path& checkpoint : OutputDirectory::checkpoints_in(output)) {
    if (claim_to(checkpoint, digest_of(read_whole_file(checkpoint))) == claim) after_checkpoint();
  }
  std::filesystem::remove(claiming);
}

void JobFolder::keep_model(const std::filesystem::path& file,
                           const std::function<void()>& while_writing) const {
  write_atomically(path_ / kJobModelFile, read_whole_file(file), while_writing);
}

KeptModel JobFolder::kept_model() const {
  return exists(path_ / kJobModelFile) ? KeptModel{path_ / kJobModelFile} : KeptModel{};
}

bool JobFolder::has_seen_output() const {
  return exists(path_ / kJobDigestsFile);
}

// For a job whose first trainer came late. A time in the future is of a server with another clock.
bool JobFolder::is_since_submission(const std::filesystem::path& checkpoint) const {
  if (is_of_format_1() || is_claimed()) return false;  // it may be the job's own
  const auto written = last_write_time(checkpoint);
  return last_write_time(path_ / kJobTextFile) < written &&
         written <= std::filesystem::file_time_type::clock::now();
}

void JobFolder::on_claim(const std::vector<std::filesystem::path>& checkpoints) {
  const bool is_first = !has_seen_output();
  const std::string known = is_first ? "" : read_whole_file(path_ / kJobDigestsFile);
  digests_.clear();
  for (const std::filesystem::path& checkpoint : checkpoints) {
    const std::string& digest = digests_[checkpoint] = digest_of(read_whole_file(checkpoint));
    if (is_first ? !is_since_submission(checkpoint) : known.find(digest) != std::string::npos) {
      continue;
    }
    throw SpecError(fmt::format(
        "{}: another run has written here since this job did. Submit the job again, with --resume "
        R"(or --overwrite, or with another "output".)",
        checkpoint.parent_path().string()));
  }
  store_digests("");
}

// Whenever a crash comes, the checkpoint on the disk is among those that are stored.
void JobFolder::before_checkpoint(const std::filesystem::path& path, std::string_view content) {
  const std::string digest = digest_of(content);
  store_digests(digest);
  if (!is_claimed()) write_atomically(path_ / kJobClaimingFile, claim_to(path, digest));
  // It has been renamed, or is about to be removed.
  if (path.filename() == OutputDirectory::kCheckpoint) digests_.clear();
  digests_[path] = digest;
}

void JobFolder::after_checkpoint() {
  if (!is_claimed()) write_atomically(path_ / kJobClaimedFile, "");
  std::filesystem::remove(path_ / kJobClaimingFile);
  std::filesystem::remove(path_ / kJobModelFile);
}

void JobFolder::store_digests(const std::string& extra) const {
  std::string text = extra;
  for (const auto& [path, digest] : digests_) text += digest;
  write_atomically(path_ / kJobDigestsFile, text);
}

}  // namespace stoker::trainer
