// An array of any format as a grid of chunks, and reading it the slow way.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "loader_worker/array/format.hpp"

namespace stoker {

struct Grid {
  Layout layout;
  std::uint64_t rows = 0;
  std::string why_library;  // if that is the route
};

// With `is_one_row` the whole array is a single sample. Throws Unreadable.
Grid grid_of(const ArrayFacts& facts, const ElementFormat& element, Reading reading,
             std::int64_t axis = 0, bool is_one_row = false);

// Makes each index of that axis a part, whose rows follow those of the one before.
void add_part_axis(std::int64_t axis, Grid& grid);

// How to read those members, or the whole element.
Reading reading_for(const ArrayFacts& facts, const std::vector<std::string>& members = {});

// The same box in the array's own axes.
Box own_box(const Layout& layout, Box box);

// Chunk `number` of a grid, counted band by band.
std::optional<ChunkLocation> locate_chunk(Node& node, const Layout& layout, std::uint64_t rows,
                                          std::uint64_t number);

Box whole_box(const ArrayFacts& facts);

// Whether that holds for the start of every chunk that a box of the array's own axes touches.
bool all_chunks_of(const ArrayFacts& facts, const Box& box,
                   const std::function<bool(const Coordinates&)>& holds);
bool is_written(Node& node, const Box& box);

// Throws if the array lists chunks that can't be found, which would be read as never written.
void refuse_lost_chunks(Node& node, const std::string& subject);
[[noreturn]] void throw_lost_chunks(const std::string& subject);

// Follows such words as "was never written".
inline constexpr const char* kWayOutOfUnwritten =
    R"(, and has no fill value of its writer's. Leave those rows out, or set "decode" to "raw" to take what is there.)";

// Throws a DataError that suggests another name.
std::unique_ptr<Node> require_node(const File& file, const std::string& path);
// Also if it is a group.
std::unique_ptr<Node> require_array(const File& file, const std::string& path);

// Gets each string, or number as text, of a whole array or one member of it: chunk by chunk, so in
// order if it has one axis. `element` describes the stored bytes better than the array does.
// Throws Unreadable.
void for_each_name(Node& node, const std::string& member,
                   const std::function<void(std::string_view)>& visit,
                   const ElementType* element = nullptr);
// Of an array with one axis, and at most kMostNames.
std::vector<std::string> read_names(Node& node, const std::string& member = "");

inline constexpr std::uint64_t kMostNames = std::uint64_t{1} << 24;

// Reads boxes of an array of plain numbers as one type, which must hold them. Throws Unreadable.
class NumberReader {
 public:
  explicit NumberReader(std::unique_ptr<Node> node);

  Node& node() const { return *node_; }
  const ArrayFacts& facts() const { return *node_->array(); }
  // Until the next call.
  std::span<const std::byte> read(const Box& box, DType dtype);

 private:
  std::unique_ptr<Node> node_;
  Reading reading_;
  Elements elements_;
  ElementDecoder decoder_;
};

}  // namespace stoker
