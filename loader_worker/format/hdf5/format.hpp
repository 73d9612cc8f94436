#pragma once

#include "loader_worker/array/format.hpp"
#include "loader_worker/store/data_file.hpp"

namespace stoker {

class Hdf5Format final : public Format {
 public:
  explicit Hdf5Format(Pulse& pulse) : pulse_(pulse) {}

  std::unique_ptr<File> open(DataFile file, const std::string& wanted);
  std::unique_ptr<File> open(const std::string& path, const std::string& wanted) override {
    return open(DataFile(path, pulse_), wanted);
  }
  void refuse_live_writer(const std::string& path) override;
  bool has_followed_links() const override;
  std::string version() const override;

 private:
  Pulse& pulse_;
};

}  // namespace stoker
