#pragma once

#include "loader_worker/array/format.hpp"
#include "loader_worker/store/data_file.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

class Hdf5Format final : public Format {
 public:
  Hdf5Format(OpenDataFile open_file, ExpectDataFiles expect_files, Pulse& pulse)
      : open_file_(std::move(open_file)), expect_files_(std::move(expect_files)), pulse_(pulse) {}

  std::unique_ptr<File> open(DataFile file, const std::string& wanted);
  std::unique_ptr<File> open(const std::string& path, const std::string& wanted) override {
    return open(open_file_(path), wanted);
  }
  void expect(std::span<const std::string> paths) override { expect_files_(paths); }
  void refuse_live_writer(const std::string& path) override;
  bool has_followed_links() const override;
  std::string version() const override;

 private:
  OpenDataFile open_file_;
  ExpectDataFiles expect_files_;
  Pulse& pulse_;
};

}  // namespace stoker
