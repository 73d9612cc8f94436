#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "common/spec/json_fwd.hpp"
#include "trainer/keras/model_source.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

// What a submitted job's trainers keep in its folder in the service, so that each goes on with the
// job as it was submitted, and none replaces what another job has written since.
class JobFolder final : public OutputWatcher {
 public:
  explicit JobFolder(std::filesystem::path path) : path_(std::move(path)) {}

  Json read_job(const std::filesystem::path& job_file) const;
  bool is_of_format_1() const;
  // True once the job has written a checkpoint. From then on it resumes.
  bool is_claimed() const;
  // Makes that so if a trainer ended between writing the first checkpoint and noting it.
  void settle_claim(const std::filesystem::path& output);
  // Until then the folder has a copy of the starting model.
  void keep_model(const std::filesystem::path& file,
                  const std::function<void()>& while_writing) const;
  KeptModel kept_model() const;

  // True if one of the job's trainers has locked its output before.
  bool has_seen_output() const;

  void on_claim(const std::vector<std::filesystem::path>& checkpoints) override;
  void before_checkpoint(const std::filesystem::path& path, std::string_view content) override;
  void after_checkpoint() override;

 private:
  bool is_since_submission(const std::filesystem::path& checkpoint) const;
  void store_digests(const std::string& extra) const;

  std::filesystem::path path_;
  std::map<std::filesystem::path, std::string> digests_;  // of the checkpoints that are there
};

}  // namespace stoker::trainer
