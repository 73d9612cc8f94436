#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "common/row_set.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/array/format.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// Reads the catalog's sources the slow way, through their format, and keeps the latest few open.
class ArrayReader {
 public:
  // Whether any sample has any of those rows of the stream.
  using IsTaken = std::function<bool(RowRange)>;

  ArrayReader(const Catalog& catalog, Store& store, Format& format, IsTaken is_taken)
      : catalog_(catalog), store_(store), format_(format), is_taken_(std::move(is_taken)) {}

  // Valid until another source is asked for.
  Node& node_of(const Source& source);

  // The box's elements, in C order and in private memory, until the next call.
  std::span<const std::byte> read(const Source& source, const Box& box);

  // Throws if a file that the format opened by itself for the reads since the last call has
  // changed.
  void check_other_files();

  // Throws if a sample has a row of the box that was never written. Pools hold other rows too.
  void refuse_unwritten(const Source& source, Box box);

 private:
  struct OpenArray {
    const Source* source;
    std::unique_ptr<Node> node;
  };

  // Within one part, which so many of the source's rows come before.
  void refuse_unwritten_rows(const Source& source, Box box, std::uint64_t earlier_rows);

  const Catalog& catalog_;
  Store& store_;
  Format& format_;
  IsTaken is_taken_;
  std::uint32_t file_number_ = 0;
  std::unique_ptr<File> file_;  // the latest
  std::deque<OpenArray> open_;  // latest first
  std::vector<const Source*> unchecked_;
};

}  // namespace stoker
