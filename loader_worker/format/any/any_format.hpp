#pragma once

#include "loader_worker/format/hdf5/format.hpp"

namespace stoker {

// Goes by a file's first bytes, whatever its name.
class AnyFormat final : public Format {
 public:
  AnyFormat(const OpenDataFile& open_file, const ExpectDataFiles& expect_files, Pulse& pulse)
      : open_file_(open_file), hdf5_(open_file, expect_files, pulse) {}

  std::unique_ptr<File> open(const std::string& path, const std::string& wanted) override;
  void expect(std::span<const std::string> paths) override { hdf5_.expect(paths); }
  void refuse_live_writer(const std::string& path) override { hdf5_.refuse_live_writer(path); }
  bool has_followed_links() const override { return hdf5_.has_followed_links(); }
  std::string version() const override { return hdf5_.version(); }

 private:
  OpenDataFile open_file_;
  Hdf5Format hdf5_;
};

}  // namespace stoker
