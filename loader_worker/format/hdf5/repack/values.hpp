// Copies values through libhdf5, a bounded slab at a time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/protocol/repack_documents.hpp"
#include "loader_worker/format/hdf5/repack/objects.hpp"

namespace stoker {

class ValueCopier {
 public:
  // A chunk that is larger than this share of the memory would be decoded for each slab.
  static constexpr std::uint64_t kMemoryPerCacheByte = 4;

  // All objects of `output` exist, so that references to them can be made.
  ValueCopier(const Hdf5File& input, const Contents& contents, const ObjectMaker& output,
              const RepackBrief& brief, SkeletonProgress& progress, Pulse& pulse);

  void copy_attributes(const StoredObject& stored);
  void copy_dataset(const StoredObject& stored);

  // The objects that hold references which lead nowhere. Those have become null.
  const std::set<std::string>& dangling() const { return dangling_; }

 private:
  class Values;

  void copy_attribute(hid_t source, hid_t target, const std::string& name,
                      const StoredObject& stored);
  // Returns how many bytes they take in all.
  std::uint64_t translate(Values& values, const StoredObject& holder);
  void translate_reference(hid_t type, std::byte* reference, const StoredObject& holder);

  const Hdf5File& input_;
  const Contents& contents_;
  const ObjectMaker& output_;
  const RepackBrief& brief_;
  SkeletonProgress& progress_;
  Pulse& pulse_;
  Handle dataset_access_;
  std::set<std::string> dangling_;
};

}  // namespace stoker
