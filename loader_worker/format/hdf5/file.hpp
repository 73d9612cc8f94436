// Opens files and datasets. Every failure is a DataError that names the file and the way out.
#pragma once

#include <string>
#include <vector>

#include "common/shm/pulse.hpp"
#include "loader_worker/format/hdf5/handle.hpp"
#include "loader_worker/store/data_file.hpp"

namespace stoker {

void refuse_live_writer(const DataFile& file);

class Hdf5File {
 public:
  // `wanted` is the dataset that it is opened for, which messages name.
  Hdf5File(std::string path, Pulse& pulse, const std::string& wanted = "");

  const std::string& path() const { return path_; }
  hid_t id() const { return handle_.get(); }

  Handle open_dataset(const std::string& name) const;
  // Without a leading slash, in order of name. Links that lead nowhere are left out.
  std::vector<std::string> dataset_names() const;

 private:
  [[noreturn]] void throw_no_dataset(const std::string& name, const std::string& cause) const;

  std::string path_;
  Pulse* pulse_;
  Handle handle_;
};

}  // namespace stoker
