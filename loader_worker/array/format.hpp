// What bytes mean: a file as a tree of groups and arrays. Every failure is a DataError that names
// the file, so nothing that is damaged counts as absent.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "loader_worker/array/element_type.hpp"
#include "loader_worker/array/layout.hpp"
#include "loader_worker/store/stamp.hpp"

namespace stoker {

// Numbers or strings; neither for any other type.
struct Attribute {
  std::vector<long double> numbers;  // which holds every integer
  DType dtype = DType::kFloat64;     // that they had
  std::vector<std::string> texts;
  Shape shape;
  bool is_complex = false;
};

// Where a list of varying length lies in its file's heap.
struct HeapObject {
  std::uint64_t entries = 0;
  std::uint64_t collection = 0;  // its address
  std::uint64_t number = 0;
};

enum class Storage : std::uint8_t {
  kContiguous,
  kChunked,
  kCompact,
  kVirtual,
  kExternal,
  kComposed,  // of other arrays, by a convention
};

struct FilterStage {
  std::uint32_t id = 0;
  std::string name;
  std::optional<Filter> filter;  // if we can undo it
};

struct ArrayFacts {
  Shape dims;                    // as stored
  bool has_no_values = false;    // not even the one of a scalar
  bool is_column_major = false;  // so users count its axes the other way round
  ElementType element;
  bool needs_converting = false;  // the stored bytes are not as `element` says
  bool has_pointers = false;      // to values that lie elsewhere in the file

  Storage storage = Storage::kContiguous;
  std::optional<std::uint64_t> address;  // if it is contiguous and was ever written
  Shape chunk;
  std::vector<FilterStage> filters;
  std::optional<std::string> missing_filter;  // that nothing can undo
  bool stores_edge_chunks_unfiltered = false;

  bool has_fill_value = false;  // that was set for what is never written
  std::optional<long double> fill_value;
  bool hides_unwritten_rows = false;  // it is a copy of one that had some
};

struct ChunkLocation {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint32_t skipped_filters = 0;
};

// Another array, of which a virtual one is made.
struct VirtualSource {
  std::string file;
  std::string path;
  Shape source_origin, source_extent;  // around what is taken
  Shape origin, extent;                // empty unless all of that makes a box
};

// Where the values of an array come from that doesn't store them.
struct Origins {
  std::vector<std::string> files;
  std::uint64_t key = 0;               // a hash of which arrays they are
  std::vector<VirtualSource> sources;  // those of nested ones too, as no boxes
};

// A group or an array. Boxes are in the axes of `dims`.
class Node {
 public:
  virtual ~Node() = default;

  // Null for a group.
  virtual const ArrayFacts* array() const = 0;
  // Equal for all names of one node in one file, and for nothing else.
  virtual std::uint64_t key() const = 0;
  // Which a link may have led to.
  virtual KnownFile file() const = 0;

  virtual std::optional<Attribute> attribute(const std::string& /*name*/) { return {}; }
  virtual std::vector<std::string> attribute_names() { return {}; }
  virtual std::vector<std::string> children() { return {}; }
  // The array that labels an axis, if any.
  virtual std::unique_ptr<Node> scale_of(std::size_t /*axis*/) { return {}; }
  // One of its paths. Finding it may be slow.
  virtual std::string find_path() { return {}; }

  // The slow way, which reads anything: the box's elements as `type_as` says, in C order and in
  // private memory, until the next call.
  virtual std::span<const std::byte> read(const Box& box, Reading reading) = 0;
  // Throws for damage that `read` sees, but reading a virtual array that is made of this one won't.
  virtual void refuse_hidden_damage(const Box& /*box*/) {}
  virtual ElementType type_as(Reading /*reading*/) { return array()->element; }

  // A hint that `locate` will be asked for them all.
  virtual void expect_all_chunks() {}
  // Nothing if the chunk that starts there was never written.
  virtual std::optional<ChunkLocation> locate(const Coordinates& /*origin*/) { return {}; }
  // Of the lists in a box, in C order.
  virtual std::vector<HeapObject> locate_lists(const Box& /*box*/) { return {}; }
  // Of those that were written, counted without `locate`.
  virtual std::uint64_t count_chunks() { return 0; }
  virtual std::uint64_t stored_bytes() { return 0; }
  virtual void read_stored(std::uint64_t /*address*/, std::span<std::byte> /*bytes*/) {}
  // Throws if one is missing or too short.
  virtual Origins origins() { return {}; }
  // Of a virtual array: whether all of the box has values that were written, or fill values that
  // were set.
  virtual bool maps_written_values(const Box& /*box*/) { return true; }

  // Empty unless the attribute is one string.
  std::string text_attribute(const std::string& name) {
    const std::optional<Attribute> found = attribute(name);
    return found && found->texts.size() == 1 ? found->texts.front() : "";
  }
};

class File {
 public:
  virtual ~File() = default;

  virtual KnownFile known() const = 0;
  // Null if nothing has that path. It may outlast the file.
  virtual std::unique_ptr<Node> find(const std::string& path) const = 0;
  // A hint that those are found next.
  virtual void expect(std::span<const std::string> /*paths*/) const {}
  // Without a leading slash, in order of name. Links that lead nowhere are left out.
  virtual std::vector<std::string> array_paths() const = 0;
  // Every path then finds that array.
  virtual bool is_one_array() const { return false; }
};

class Format {
 public:
  virtual ~Format() = default;

  // `wanted` is the array that it is opened for, which messages name.
  virtual std::unique_ptr<File> open(const std::string& path, const std::string& wanted) = 0;
  // A hint that those are opened next.
  virtual void expect(std::span<const std::string> /*paths*/) {}
  // Throws if a program has it open for writing, as `open` does. Any thread may ask.
  virtual void refuse_live_writer(const std::string& /*path*/) {}
  // Whether anything was ever looked for in a file that `open` was not given.
  virtual bool has_followed_links() const { return false; }
  // Of whatever library it reads with.
  virtual std::string version() const { return ""; }
};

// How many things a hint names. What is fetched for more would be gone before its turn.
inline constexpr std::size_t kMostExpected = 64;

// For each step of a loop over `count` paths, which `path_at` gives: has a File or a Format expect
// the next ones whenever the last are used up.
void look_ahead(auto& expecter, std::size_t index, std::size_t count, const auto& path_at) {
  if (index % kMostExpected != 0 || count < 2) return;
  std::vector<std::string> paths;
  for (const std::size_t end = std::min(count, index + kMostExpected); index < end; ++index)
    paths.push_back(path_at(index));
  expecter.expect(paths);
}

}  // namespace stoker
