// Every object and link of a file.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "loader_worker/format/hdf5/file.hpp"
#include "loader_worker/format/hdf5/repack/subject.hpp"

namespace stoker {

struct StoredObject {
  std::string path;  // of the first link to it, without a leading slash; the root's is "/"
  H5I_type_t kind = H5I_GROUP;

  // Of a dataset.
  std::optional<std::uint64_t> rows;       // nothing without axes
  std::uint64_t bytes = 0;                 // without what strings and sequences keep elsewhere
  std::uint64_t band_bytes = 0;            // of the chunks that share rows, decoded
  std::uint64_t filtered_chunk_bytes = 0;  // decoded; 0 without filters
  bool is_self_contained = false;          // its values point to nothing
  bool is_shuffled = false;
};

struct StoredLink {
  std::string path;
  H5L_type_t type = H5L_TYPE_HARD;
  H5T_cset_t encoding = H5T_CSET_ASCII;
  std::size_t object = 0;   // of a hard link
  std::string target;       // of any other
  std::string target_file;  // of an external one
};

class Contents {
 public:
  // Throws if some values could not be read, for want of a filter or of another file.
  Contents(const Hdf5File& file, Pulse& pulse);

  // The index in `objects` of an open object, unless it is in another file or has no link.
  std::optional<std::size_t> find(hid_t object) const;

  std::vector<StoredObject> objects;  // the root first
  std::vector<StoredLink> links;      // a group's own before its members', which are in order
  std::set<std::string> other_files;  // that hold values of virtual or external datasets

 private:
  void list_group(const std::string& path);
  void describe_link(hid_t group, const std::string& name, StoredLink& link);
  std::size_t add_object(hid_t object, const std::string& path);
  void describe_dataset(hid_t dataset, StoredObject& stored);

  const Hdf5File& file_;
  Pulse& pulse_;
  std::map<std::uint64_t, std::size_t> by_address_;
};

}  // namespace stoker
