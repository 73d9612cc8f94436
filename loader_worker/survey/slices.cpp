#include "loader_worker/survey/slices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "common/error.hpp"
#include "loader_worker/array/grid.hpp"

namespace stoker {
namespace {

std::string subject_of(const std::string& file, const std::string& path) {
  return fmt::format(R"({}: "{}")", file, path);
}

// The index does this for what is read directly.
void count_chunks_of_slow_way(const File& file, Interpreted& array) {
  if (array.how.recipe.layout.route != Route::kLibrary) return;
  refuse_lost_chunks(*array.node, subject_of(file.known().path, array.path));
  const std::vector<std::string>& paths = array.how.recipe.view.paths;
  for (const std::string& path : std::set(paths.begin(), paths.end())) {
    const std::unique_ptr<Node> part = require_node(file, path);
    if (part->array() != nullptr) refuse_lost_chunks(*part, subject_of(file.known().path, path));
  }
}

Slice whole_array(const File& file, Node& node, const std::string& path, std::uint64_t rows) {
  return {{.name = path,
           .key = node.key(),
           .rows = rows,
           .stored_rows = rows,
           .address = node.array()->address.value_or(0)},
          file.known(),
          node.file()};
}

class Slicer {
 public:
  Slicer(Interpreted& array, const FieldSpec& field, Format& format)
      : array_(array), layout_(array.how.recipe.layout), field_(field), format_(format) {}

  // None unless the sources' rows, end to end, are just the array's.
  std::vector<Slice> cut(std::vector<VirtualSource> sources) {
    const auto is_box = [](const VirtualSource& source) { return !source.origin.empty(); };
    if (layout_.is_one_row || layout_.part_axis || layout_.reading != Reading::kStored ||
        !std::ranges::all_of(sources, is_box)) {
      return {};
    }
    const std::uint32_t axis = layout_.axis;
    std::ranges::sort(sources, {},
                      [&](const VirtualSource& source) { return source.origin[axis]; });
    std::vector<Slice> slices;
    std::uint64_t rows = 0;
    for (const VirtualSource& source : sources) {
      look_ahead_from(source, sources);
      Shape whole_rows = array_.node->array()->dims;
      whole_rows[axis] = source.extent[axis];
      if (source.origin[axis] != rows || source.extent != whole_rows) return {};
      std::optional<Slice> slice = slice_of(source);
      if (!slice) return {};
      rows += slice->found.rows;
      slices.push_back(std::move(*slice));
    }
    return rows == array_.rows ? slices : std::vector<Slice>();
  }

  // The slow way doesn't tell from which source it reads.
  void check(const std::vector<VirtualSource>& sources) {
    std::set<std::tuple<std::string, std::string, Shape, Shape>> seen;
    for (const VirtualSource& source : sources) {
      look_ahead_from(source, sources);
      if (!seen.emplace(source.file, source.path, source.source_origin, source.source_extent)
               .second)
        continue;
      const std::unique_ptr<Node> node = open(source);
      Box box{};
      std::ranges::copy(source.source_origin, box.origin.begin());
      std::ranges::copy(source.source_extent, box.extent.begin());
      node->refuse_hidden_damage(box);
      count_chunks_once(*node, source);
    }
  }

 private:
  void look_ahead_from(const VirtualSource& source, std::span<const VirtualSource> sources) {
    look_ahead(format_, &source - sources.data(), sources.size(),
               [&](std::size_t index) { return sources[index].file; });
  }

  void count_chunks_once(Node& node, const VirtualSource& source) {
    if (counted_.insert(node.key()).second)
      refuse_lost_chunks(node, subject_of(source.file, source.path));
  }

  std::unique_ptr<Node> open(const VirtualSource& source) {
    if (!file_ || file_->known().path != source.file)
      file_ = format_.open(source.file, source.path);
    return require_array(*file_, source.path);
  }

  std::optional<Slice> slice_of(const VirtualSource& source) {
    const std::unique_ptr<Node> node = open(source);
    const ArrayFacts& facts = *node->array();
    const bool is_one_row = facts.dims.size() + 1 == layout_.rank && layout_.axis == 0;
    if ((!is_one_row && facts.dims.size() != layout_.rank) || facts.needs_converting ||
        facts.element != array_.node->array()->element) {
      return std::nullopt;
    }
    Grid grid = grid_of(facts, layout_.element, Reading::kStored, layout_.axis, is_one_row);
    Shape taken = source.source_extent;
    if (is_one_row) taken.insert(taken.begin(), 1);
    if ((grid.layout.route == Route::kLibrary && facts.storage != Storage::kChunked) ||
        grid.layout.dims != layout_.dims || taken != source.extent) {
      return std::nullopt;
    }
    if (facts.hides_unwritten_rows) return std::nullopt;
    if (grid.layout.route == Route::kLibrary) count_chunks_once(*node, source);
    grid.layout.refuses_unwritten = refuses_unwritten(*node, field_, array_.how.recipe);
    Slice slice = whole_array(*file_, *node, source.path, grid.rows);
    slice.found.rows = source.extent[layout_.axis];
    slice.found.skipped_rows = is_one_row ? 0 : source.source_origin[layout_.axis];
    slice.layout = grid.layout;
    return slice;
  }

  Interpreted& array_;
  const Layout& layout_;
  const FieldSpec& field_;
  Format& format_;
  std::unique_ptr<File> file_;  // of the latest source
  std::set<std::uint64_t> counted_;
};

}  // namespace

Slices slices_of(const File& file, Interpreted& array, const FieldSpec& field, Format& format) {
  Origins origins = array.node->origins();
  Slicer slicer(array, field, format);
  if (!origins.sources.empty()) {
    if (std::vector<Slice> slices = slicer.cut(origins.sources); !slices.empty())
      return {std::move(slices), {}, origins.key};
  }
  slicer.check(origins.sources);
  count_chunks_of_slow_way(file, array);
  Slice whole = whole_array(file, *array.node, array.path, array.rows);
  whole.found.stored_rows /= array.how.recipe.layout.part_count();
  return {{std::move(whole)}, std::move(origins.files), origins.key};
}

}  // namespace stoker
