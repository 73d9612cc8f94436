#pragma once

#include <string>
#include <vector>

#include "loader_worker/format/hdf5/node.hpp"
#include "loader_worker/store/data_file.hpp"

namespace stoker {

class Hdf5File final : public File {
 public:
  // `wanted` is the dataset that it is opened for, which messages name.
  Hdf5File(DataFile file, Pulse& pulse, const std::string& wanted = "");
  Hdf5File(std::string path, Pulse& pulse) : Hdf5File(DataFile(std::move(path), pulse), pulse) {}

  const std::string& path() const { return known_.path; }
  hid_t id() const { return handle_.get(); }
  Handle open_dataset(const std::string& name) const;

  KnownFile known() const override { return known_; }
  std::unique_ptr<Node> find(const std::string& path) const override;
  void expect(std::span<const std::string> paths) const override;
  std::vector<std::string> array_paths() const override;

 private:
  // Of a path that won't open.
  void refuse_unless_absent(const std::string& path) const;

  KnownFile known_;
  Pulse* pulse_;
  Handle handle_;
};

}  // namespace stoker
