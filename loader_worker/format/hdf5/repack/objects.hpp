#pragma once

#include <cstddef>
#include <map>

#include "loader_worker/format/hdf5/repack/contents.hpp"

namespace stoker {

// Makes a file with the objects and links of another, as yet without values or attributes. Every
// dataset is contiguous.
class ObjectMaker {
 public:
  ObjectMaker(const Hdf5File& input, const Contents& contents, Handle access, Pulse& pulse);

  hid_t file() const { return file_.get(); }
  std::uint64_t user_block_bytes() const { return user_block_bytes_; }

  // The output's version of a type of the input, which may be one of its named types.
  Handle counterpart(hid_t type) const;

  void close();

 private:
  void make_file(hid_t access);
  void make_link(const StoredLink& link);
  Handle make_object(std::size_t index, const Subject& subject);
  Handle make_dataset(hid_t source, const StoredObject& stored, const Subject& subject) const;

  const Hdf5File& input_;
  const Contents& contents_;
  hsize_t user_block_bytes_ = 0;
  Handle file_;
  std::map<std::size_t, Handle> named_types_;
};

}  // namespace stoker
