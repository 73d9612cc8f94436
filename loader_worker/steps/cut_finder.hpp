// Finds a field's rows for some samples in memory, and has the others read.
#pragma once

#include "loader_worker/read/pools.hpp"
#include "loader_worker/steps/sample_geometry.hpp"

namespace stoker {

// Rows of one sample that lie together. Only whole rows of one shape come several at a time.
struct Cut {
  std::size_t sample = 0;
  StepRun steps;
  std::uint64_t own_row = 0;
  HeldRows held;                   // nothing for padding, or if it is read into its place
  const Region* region = nullptr;  // of which `held` is all, if it is a pooled patch
  bool is_just_its_box = false;    // else `held` is whole rows
};

// Room for rows that no pool holds.
class Staging {
 public:
  void reset(std::uint64_t bytes) { room_ = buffer_.reserve(bytes + 1).first(bytes); }
  std::byte* take(std::uint64_t bytes);

 private:
  AlignedBuffer buffer_;
  std::span<std::byte> room_;
};

class CutFinder {
 public:
  struct Means {
    SampleGeometry& geometry;
    Pools& pools;
    FieldReader& reader;
    Staging& staging;
  };

  CutFinder(const FieldPlan& field, const Catalog& catalog, const Means& means)
      : rows(field, catalog), means_(means) {}

  void clear();
  void add_sample(const BatchOrder& batch, std::size_t sample);
  // For a `where`: one for each of its owner's cuts that it lacks so far.
  void follow(const BatchOrder& batch, std::span<const Cut> owners);
  // Asks the reader for what is in no pool. `target_of` says where a cut goes in a batch whose
  // rows have the shape `room`.
  void request(const Shape& room, const std::function<std::byte*(const Cut&)>& target_of,
               bool streaming = false);

  std::span<const Cut> cuts() const { return cuts_; }
  // That request() will take.
  std::uint64_t staged_bytes() const { return staged_bytes_; }
  // Where the real part of a cut's row starts, and the shape of the array that it lies in.
  const std::byte* view(const Cut& cut, const RowShapes& shapes, Shape& array) const;

  FieldRows rows;

 private:
  void add_cut(const BatchOrder& batch, std::size_t sample, const StepRun& steps);
  static std::uint64_t rows_in(const Cut& cut) {
    return cut.steps.kind == StepRun::Kind::kReal ? cut.steps.steps : 1;
  }
  void request_whole_rows(std::span<const std::size_t> cuts);

  Means means_;
  std::vector<Cut> cuts_;
  std::vector<std::size_t> unread_;  // of the cuts
  std::uint64_t staged_bytes_ = 0;
  std::vector<RowRun> runs_;
  RowShapes shapes_;
  Shape zeros_;
};

}  // namespace stoker
