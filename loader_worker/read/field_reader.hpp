// Reads a field's rows, whatever their form, by whichever reader suits.
#pragma once

#include <deque>
#include "loader_worker/read/box_reader.hpp"
#include "loader_worker/read/field_rows.hpp"
#include "loader_worker/read/heap_reader.hpp"
#include "loader_worker/read/row_reader.hpp"

namespace stoker {

// Part of a row, and the C array whose corner it goes to. Each has all of a row's axes, and those
// within an element are whole.
struct RowBox {
  std::span<const std::uint64_t> origin;
  std::span<const std::uint64_t> extent;
  std::span<const std::uint64_t> target_shape;
};

// Requests for all the fields of a batch or a load are added and then finished together.
class FieldReader {
 public:
  explicit FieldReader(Chunks& chunks)
      : chunks_(chunks), catalog_(chunks.catalog), rows_(chunks), boxes_(chunks), heap_(chunks) {}

  // Forgets the requests of work that failed.
  void begin();
  // The runs' places are units of `target`. They must last until finish().
  void add_rows(const FieldRows& field, HeldRows target, std::span<const RowRun> runs,
                Share share = {}, bool streaming = false);
  void add_box(const FieldRows& field, std::uint64_t row, const RowBox& box, std::byte* target,
               Share share = {}, bool streaming = false);
  // When this returns, all is in place and its files are known to be unchanged.
  void finish();

  // `check` then runs between reading any values and writing them to their target. It may throw.
  void check_before_writing(std::function<void()> check) {
    chunks_.before_writing = std::move(check);
  }

  RowReader& rows() { return rows_; }

 private:
  // One of the catalog's fields, and how its values lie among those of others.
  struct Layer {
    std::uint32_t field;
    DType dtype;
    std::uint64_t offset;
    std::uint64_t value_stride;
  };

  static Layer layer_of(const FieldPlan& field, std::size_t number);
  void add_lists(const FieldRows& field, HeldRows target, std::span<const RowRun> runs, Share share,
                 bool streaming);
  void add_from_heap(const FieldRows& field, const Layer& layer, std::byte* target,
                     std::span<const RowRun> runs, Share share);
  // Whole rows, end to end from `target`.
  void add_as_boxes(const Layer& layer, RowRange rows, std::byte* target, Share share);
  // `rows` are the source's own, and lie `row_stride` apart in the target.
  void add_source_boxes(const Source& source, RowRange rows, Box box, BoxTarget target,
                        std::uint64_t row_stride, Share share);

  Chunks& chunks_;
  const Catalog& catalog_;
  RowReader rows_;
  BoxReader boxes_;
  HeapReader heap_;
  std::deque<std::vector<RowRun>> flat_runs_;
};

}  // namespace stoker
