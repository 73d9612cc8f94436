#include "loader_worker/array/grid.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

// The index has 32 bits for a chunk's size, which filters may increase.
constexpr std::uint64_t kLargestIndexedChunkBytes = 2 * kGiB;

// A shape may be vast, with next to nothing written.
constexpr std::uint64_t kMostMissedChunks = std::uint64_t{1} << 22;
// What one is taken to need, so that few long ones are read at once.
constexpr std::uint64_t kBytesForEachString = 2 * kKiB;

void lay_out_axes(const ArrayFacts& facts, std::int64_t axis, Grid& grid) {
  Layout& layout = grid.layout;
  Shape dims = facts.dims;
  if (layout.is_one_row) dims.insert(dims.begin(), 1);
  const auto rank = static_cast<std::int64_t>(dims.size());
  if (facts.has_no_values || rank == 0) {
    throw Unreadable(
        R"(has no axes, so no rows. Choose a dataset with a row for each sample, or set "per" to "part".)");
  }
  if (axis < -rank || axis >= rank || (layout.is_one_row && axis != 0)) {
    throw Unreadable(
        layout.is_one_row
            ? std::string(R"(is one sample, so it has no sample axis. Remove "axis".)")
            : fmt::format(R"(has {} axes, so "axis" can't be {}. Count from 0.)", rank, axis));
  }
  layout.rank = rank;
  layout.axis = (axis + rank) % rank;
  if (facts.is_column_major && !layout.is_one_row) layout.axis = rank - 1 - layout.axis;
  std::ranges::copy(dims, layout.dims.begin());
  grid.rows = std::exchange(layout.dims[layout.axis], 0);
  layout.chunk =
      nominal_chunk(dims, layout.axis,
                    layout.reading == Reading::kText ? kBytesForEachString : layout.element.bytes);
}

void lay_out_chunks(const ArrayFacts& facts, Grid& grid) {
  Layout& layout = grid.layout;
  layout.chunk[0] = 1;
  std::ranges::transform(facts.chunk, layout.chunk.begin() + (layout.is_one_row ? 1 : 0),
                         [](std::uint64_t extent) { return std::max<std::uint64_t>(extent, 1); });
  for (const FilterStage& stage : facts.filters) {
    if (!stage.filter) {
      grid.why_library = "filtered by " + stage.name;
    } else if (layout.filter_count == kMostFilters) {
      grid.why_library = fmt::format("filtered more than {} times", kMostFilters);
    } else {
      layout.filters[layout.filter_count++] = *stage.filter;
    }
  }
  layout.is_decoded_whole = !facts.filters.empty();
  layout.stores_edge_chunks_unfiltered = facts.stores_edge_chunks_unfiltered;
  if (layout.chunk_bytes() > kLargestIndexedChunkBytes)
    grid.why_library = "in chunks of over 2 GiB";
}

// The same number has the same name in any type that holds it.
std::string_view name_of_number(DType dtype, const std::byte* values, std::size_t index,
                                std::string& scratch) {
  if (dtype == DType::kBool) return load<std::uint8_t>(values, index) != 0 ? "True" : "False";
  scratch = visit_dtype(dtype, [&]<typename Value>(Value) {
    using Printed = std::conditional_t<std::is_integral_v<Value>, Value, double>;
    return fmt::format("{}", static_cast<Printed>(load<Value>(values, index)) + Printed{0});
  });
  return scratch;
}

void require_written(Node& node, const Box& box) {
  const ArrayFacts& facts = *node.array();
  if ((facts.has_fill_value && facts.storage != Storage::kVirtual) || is_written(node, box)) return;
  throw Unreadable("needs values that were never written. Write the file again.");
}

}  // namespace

Grid grid_of(const ArrayFacts& facts, const ElementFormat& element, Reading reading,
             std::int64_t axis, bool is_one_row) {
  Grid grid{{.element = element,
             .reading = reading,
             .is_one_row = is_one_row,
             .is_column_major = facts.is_column_major}};
  if (element.bytes == 0) throw Unreadable("has elements of no size. Leave it out.");
  lay_out_axes(facts, axis, grid);
  if (!facts.chunk.empty()) lay_out_chunks(facts, grid);
  switch (facts.storage) {
    case Storage::kContiguous: grid.why_library = facts.address ? "" : "never written"; break;
    case Storage::kChunked: break;
    case Storage::kCompact: grid.why_library = "compact"; break;
    case Storage::kVirtual: grid.why_library = "virtual"; break;
    case Storage::kExternal: grid.why_library = "external"; break;
    case Storage::kComposed: grid.why_library = "made of several datasets"; break;
  }
  if (reading != Reading::kStored) grid.why_library = "of a type that needs converting";
  grid.layout.route = !grid.why_library.empty()            ? Route::kLibrary
                      : facts.storage == Storage::kChunked ? Route::kChunked
                                                           : Route::kContiguous;
  if (!facts.missing_filter) return grid;
  throw Unreadable(
      fmt::format("needs {}, which libhdf5 lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                  *facts.missing_filter));
}

void add_part_axis(std::int64_t axis, Grid& grid) {
  Layout& layout = grid.layout;
  const auto rank = static_cast<std::int64_t>(layout.rank);
  const std::int64_t counted = (axis + rank) % rank;
  layout.part_axis = layout.is_column_major ? rank - 1 - counted : counted;
  if (layout.is_one_row || axis < -rank || axis >= rank || layout.part_axis == layout.axis)
    throw Unreadable(
        fmt::format(R"(has {} axes, and "axis" must be two of them. Count from 0.)", rank));
  grid.rows = saturating_product(grid.rows, layout.dims[*layout.part_axis]);
}

Reading reading_for(const ArrayFacts& facts, const std::vector<std::string>& members) {
  if (!facts.needs_converting) return Reading::kStored;
  const ElementType type = choose_elements(facts.element, members, members.size() > 1).type;
  return type.kind == ElementType::Kind::kText ? Reading::kText : Reading::kNumbers;
}

Box own_box(const Layout& layout, Box box) {
  if (!layout.is_one_row) return box;
  std::shift_left(box.origin.begin(), box.origin.end(), 1);
  std::shift_left(box.extent.begin(), box.extent.end(), 1);
  return box;
}

std::optional<ChunkLocation> locate_chunk(Node& node, const Layout& layout, std::uint64_t rows,
                                          std::uint64_t number) {
  const std::uint64_t tiles = layout.tile_count();
  return node.locate(
      own_box(layout, layout.chunk_box(rows, number / tiles, number % tiles)).origin);
}

Box whole_box(const ArrayFacts& facts) {
  Box box{};
  std::ranges::copy(facts.dims, box.extent.begin());
  return box;
}

bool all_chunks_of(const ArrayFacts& facts, const Box& box,
                   const std::function<bool(const Coordinates&)>& holds) {
  if (std::count(box.extent.begin(), box.extent.begin() + facts.dims.size(), 0) > 0) return true;
  const auto start = [&](std::size_t axis) {
    return round_down(box.origin[axis], facts.chunk[axis]);
  };
  Coordinates origin{};
  for (std::size_t axis = 0; axis < facts.dims.size(); ++axis) origin[axis] = start(axis);
  while (holds(origin)) {
    std::size_t axis = 0;
    while ((origin[axis] += facts.chunk[axis]) >= box.origin[axis] + box.extent[axis]) {
      origin[axis] = start(axis);
      if (++axis == facts.dims.size()) return true;
    }
  }
  return false;
}

bool is_written(Node& node, const Box& box) {
  const ArrayFacts& facts = *node.array();
  if (facts.storage == Storage::kContiguous) return facts.address && !facts.hides_unwritten_rows;
  if (facts.storage == Storage::kVirtual) return node.maps_written_values(box);
  return facts.storage != Storage::kChunked ||
         all_chunks_of(facts, box,
                       [&](const Coordinates& origin) { return node.locate(origin).has_value(); });
}

void refuse_lost_chunks(Node& node, const std::string& subject) {
  const ArrayFacts& facts = *node.array();
  if (facts.storage != Storage::kChunked) return;
  const std::uint64_t listed = node.count_chunks();
  std::uint64_t found = 0;
  std::uint64_t missed = 0;
  all_chunks_of(facts, whole_box(facts), [&](const Coordinates& origin) {
    ++(node.locate(origin) ? found : missed);
    return found < listed && missed < kMostMissedChunks;
  });
  if (found != listed && missed < kMostMissedChunks) throw_lost_chunks(subject);
}

void throw_lost_chunks(const std::string& subject) {
  throw DataError(fmt::format(
      "{} lists other chunks than its shape has or can be found. It is damaged; restore it.",
      subject));
}

std::unique_ptr<Node> require_node(const File& file, const std::string& path) {
  if (std::unique_ptr<Node> node = file.find(path)) return node;
  const std::vector<std::string> names = file.array_paths();
  const auto nearest =
      nearest_name(path.substr(std::min(path.find_first_not_of('/'), path.size())), names);
  throw DataError(fmt::format(R"({}: there is no dataset "{}". {})", file.known().path, path,
                              nearest ? fmt::format(R"(Did you mean "{}"?)", *nearest)
                                      : fmt::format("Choose among {}.", format_names(names))));
}

std::unique_ptr<Node> require_array(const File& file, const std::string& path) {
  std::unique_ptr<Node> node = require_node(file, path);
  if (node->array() != nullptr) return node;
  const std::string bare = path.substr(std::min(path.find_first_not_of('/'), path.size()));
  std::vector<std::string> inside = file.array_paths();
  std::erase_if(inside, [&](const std::string& other) {
    return !bare.empty() && !other.starts_with(bare + "/");
  });
  throw DataError(
      fmt::format(R"({}: "{}" is a group, not a dataset. Name one of its datasets: {}.)",
                  file.known().path, path, format_names(inside)));
}

void for_each_name(Node& node, const std::string& member,
                   const std::function<void(std::string_view)>& visit, const ElementType* element) {
  const ArrayFacts& facts = *node.array();
  const auto members = member.empty() ? std::vector<std::string>() : std::vector{member};
  const Reading reading = reading_for(facts, members);
  const Elements elements =
      choose_elements(element != nullptr ? *element : node.type_as(reading), members);
  const auto [layout, rows, why] = grid_of(facts, elements.format, reading, 0, facts.dims.empty());
  const ValueRun& run = elements.runs.front();
  const std::uint64_t tiles = layout.tile_count();
  ElementDecoder decoder;
  std::string scratch;
  for (std::uint64_t chunk = 0; chunk < layout.chunk_count(rows); ++chunk) {
    const auto stored =
        node.read(own_box(layout, layout.chunk_box(rows, chunk / tiles, chunk % tiles)), reading);
    const std::uint64_t count = stored.size() / layout.element.bytes * run.count;
    if (run.text == Text::kNone) {
      const auto values = decoder.decode({layout.element, elements.runs}, run.dtype, stored);
      for (std::uint64_t index = 0; index < count; ++index)
        visit(name_of_number(run.dtype, values.data(), index, scratch));
      continue;
    }
    for (std::uint64_t index = 0; index < count; ++index)
      visit(run.text_at(index, layout.element.bytes, stored, scratch));
  }
}

std::vector<std::string> read_names(Node& node, const std::string& member) {
  const ArrayFacts* facts = node.array();
  if (facts == nullptr || facts->dims.size() != 1 || facts->dims[0] > kMostNames) {
    throw Unreadable(fmt::format("has names that are no list, or more than {}. Restore the file.",
                                 format_count(kMostNames)));
  }
  std::vector<std::string> names;
  if (facts->dims[0] == 0) return names;
  require_written(node, {{0}, {facts->dims[0]}});
  for_each_name(node, member, [&](std::string_view name) { names.emplace_back(name); });
  return names;
}

NumberReader::NumberReader(std::unique_ptr<Node> node)
    : node_(std::move(node)),
      reading_(reading_for(facts())),
      elements_(choose_elements(node_->type_as(reading_))) {
  grid_of(facts(), elements_.format, reading_);
  if (elements_.type.kind == ElementType::Kind::kNumbers && elements_.shape.empty()) return;
  throw Unreadable(fmt::format("is made of {}, where plain numbers belong. Leave it out.",
                               type_name(elements_.type)));
}

std::span<const std::byte> NumberReader::read(const Box& box, DType dtype) {
  const std::span<const std::byte> stored = node_->read(box, reading_);
  require_written(*node_, box);
  return decoder_.decode({elements_.format, elements_.runs}, dtype, stored);
}

}  // namespace stoker
