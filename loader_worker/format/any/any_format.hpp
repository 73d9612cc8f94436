#pragma once

#include "loader_worker/format/hdf5/format.hpp"

namespace stoker {

// Goes by a file's first bytes, whatever its name.
class AnyFormat final : public Format {
 public:
  explicit AnyFormat(Pulse& pulse) : pulse_(pulse), hdf5_(pulse) {}

  std::unique_ptr<File> open(const std::string& path, const std::string& wanted) override;
  void refuse_live_writer(const std::string& path) override { hdf5_.refuse_live_writer(path); }
  bool has_followed_links() const override { return hdf5_.has_followed_links(); }
  std::string version() const override { return hdf5_.version(); }

 private:
  Pulse& pulse_;
  Hdf5Format hdf5_;
};

}  // namespace stoker
