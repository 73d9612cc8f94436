#include "loader_worker/survey/array_field.hpp"

#include <algorithm>
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

// The size at which libhdf5 begins another.
constexpr std::uint64_t kHeapCollectionBytes = 64 * kKiB;

// A piece's values may take more room than its elements do.
void add_room(const Layout& layout, std::uint64_t value_bytes, FieldSurvey& field) {
  const std::uint64_t piece = layout.piece_bytes();
  field.chunk_bytes =
      std::max({field.chunk_bytes, piece,
                piece / layout.element.bytes * layout.element.values * value_bytes});
  field.needs_library |= layout.route == Route::kLibrary;
}

struct ReadingCost {
  std::uint64_t chunk_rows = 1;
  std::uint64_t row_bytes = 0;
  bool needs_decoding = false;
};

// These decide the order, which stored states rely on. So they go by a virtual dataset's own layout
// and not by its sources', and count two costly filters as read by libhdf5.
ReadingCost cost_of_rows(Layout layout, std::uint64_t rows) {
  if (std::ranges::any_of(layout.filters, is_bzip2_or_blosc2, &Filter::id))
    layout.route = Route::kLibrary;
  const std::uint64_t rows_in_part = rows / layout.part_count();
  std::uint64_t parts_in_chunk = 1;
  if (const auto axis = layout.part_axis) {
    if (layout.is_decoded_whole) parts_in_chunk = layout.chunk[*axis];
    layout.dims[*axis] = layout.chunk[*axis] = parts_in_chunk;
  }
  return {parts_in_chunk > 1 ? parts_in_chunk * rows_in_part : layout.efficient_rows(),
          layout.row_cost_bytes(),
          layout.is_decoded_whole || layout.efficient_rows() > 1 ||
              layout.route == Route::kLibrary || layout.picked > 0};
}

std::vector<PartOf> flat_arrays_of(const PartOf& part) {
  std::vector<PartOf> arrays;
  for (const FoundPart& flat : part->flat) arrays.push_back({part.findings, &flat, part.home});
  return arrays;
}

ReadingCost cost_of_lists(const PartOf& part, const Holding& holding) {
  const std::uint64_t entries = std::max<std::uint64_t>(holding.mean_units(), 1);
  const std::uint64_t bytes = holding.packed_bytes(entries);
  if (holding.form == Form::kHeap) {
    const bool shares_collections = bytes < kHeapCollectionBytes / 2;
    return {shares_collections
                ? kChunksInListBlock * kHeapCollectionBytes / std::max<std::uint64_t>(bytes, 1)
                : 1,
            bytes + kHeapCollectionBytes / 2, shares_collections};
  }
  ReadingCost cost{.row_bytes = bytes};
  for (const PartOf& flat :
       holding.form == Form::kSparse ? flat_arrays_of(part) : std::vector{part}) {
    if (flat->interpretation == kNoInterpretation) continue;
    const ReadingCost own = cost_of_rows(flat.how().recipe.layout, flat->rows);
    cost.chunk_rows =
        std::max(cost.chunk_rows, kChunksInListBlock * (own.chunk_rows - 1) / entries);
    cost.row_bytes += own.row_bytes;
    cost.needs_decoding |= own.needs_decoding;
  }
  return cost;
}

// Along the axes that are cut. Unless chunks are decoded, that is a page of the innermost.
void note_patch_chunk(const Interpretation& how, std::size_t axes, FieldSurvey& field) {
  const Layout& layout = how.recipe.layout;
  Shape chunk;
  std::uint64_t inner_bytes = layout.element.bytes;
  for (std::uint32_t axis = layout.rank; axis-- > 0;) {
    if (!layout.is_row_axis(axis)) continue;
    chunk.push_back(layout.is_decoded_whole
                        ? layout.chunk[axis]
                        : std::min(layout.chunk[axis], divide_up(kSmallestReadBytes, inner_bytes)));
    inner_bytes = saturating_product(inner_bytes, layout.chunk[axis]);
  }
  if (!layout.is_column_major) std::ranges::reverse(chunk);
  field.patch_chunk.resize(axes, 1);
  for (std::size_t axis = 0; axis < axes; ++axis)
    field.patch_chunk[axis] = std::max(field.patch_chunk[axis], chunk[how.patch_axis + axis]);
}

// Nothing unless every part is a sparse matrix whose arrays hold plain numbers.
std::optional<DType> dtype_of_places(std::span<const PartOf> parts) {
  DType dtype = DType::kInt32;
  for (const PartOf& part : parts) {
    if (part->lengths.empty()) return std::nullopt;
    for (const PartOf& flat : flat_arrays_of(part)) {
      if (flat.how().has_gaps || flat.how().has_names) return std::nullopt;
    }
    if (!part->flat.empty()) dtype = promote_dtypes(dtype, flat_arrays_of(part).at(1).how().held);
  }
  return dtype_kind(dtype) == NumberKind::kSigned ? std::optional(dtype) : std::nullopt;
}

Form form_of(const SurveyedField& wanted, std::span<const PartOf> parts, const Holding& holding) {
  if (!wanted.keys.offsets.empty()) return Form::kOffsets;
  if (parts.front().how().is_in_heap) return Form::kHeap;
  if (holding.varying != 0 || holding.patch_axis) return Form::kByArray;
  return dtype_of_places(parts) ? Form::kSparse : Form::kEven;
}

}  // namespace

void ArrayCataloguer::add(const FieldJoiner& joiner, const SurveyedField& wanted,
                          std::span<const PartOf> parts, FieldSurvey& field) {
  Holding& holding = field.holding;
  holding.form = form_of(wanted, parts, holding);
  holding.has_part_axis = wanted.keys.part_axis.has_value();
  holding.unit_bytes = dtype_size(field.dtype);
  if (holding.form > Form::kByArray) add_lists(parts, field);
  recipes_.clear();
  double all_rows_cost = 0;
  for (std::uint64_t row = 0; const PartOf& part : parts) {
    pulse_.step();
    const ReadingCost cost = holding.form > Form::kByArray
                                 ? cost_of_lists(part, holding)
                                 : cost_of_rows(part.how().recipe.layout, part->rows);
    catalog_.add_part(field.parts.emplace_back(
        ArrayRows{part->key, std::exchange(row, row + part->rows), part->rows, cost.chunk_rows}));
    field.chunk_rows = std::max(field.chunk_rows, std::min(cost.chunk_rows, part->rows));
    field.row_cost_bytes = std::max(field.row_cost_bytes, cost.row_bytes);
    field.needs_decoding |= cost.needs_decoding;
    all_rows_cost += static_cast<double>(cost.row_bytes) * static_cast<double>(part->rows);
    if (holding.patch_axis) note_patch_chunk(part.how(), survey_.patch->shape.size(), field);
    if (part->interpretation == kNoInterpretation ||
        (holding.form == Form::kSparse && part->flat.empty()))
      continue;

    const PartOf array = holding.form == Form::kSparse ? flat_arrays_of(part).front() : part;
    const auto make_recipe = [&] {
      Recipe recipe = joiner.recipe_of(part);
      if (holding.form == Form::kByArray) recipe.row_shape = part.how().shape;
      if (holding.form != Form::kSparse) return recipe;
      // Columns are picked once a row is dense.
      Recipe flat = array.how().recipe;
      flat.picks = recipe.picks;
      flat.row_shape = {recipe.layout.dims[1]};
      return flat;
    };
    add_sources(array, make_recipe, part.how(), field);
  }
  if (holding.form == Form::kByArray)
    field.row_cost_bytes = static_cast<std::uint64_t>(
        std::min(all_rows_cost / static_cast<double>(holding.rows), 0x1p62));
  if (holding.form != Form::kHeap) return;
  field.needs_library = false;
  field.chunk_bytes = 2 * kHeapCollectionBytes + holding.packed_bytes(holding.most_units);
}

void ArrayCataloguer::add_lists(std::span<const PartOf> parts, FieldSurvey& field) {
  Holding& holding = field.holding;
  std::vector<std::uint64_t> starts{0};
  std::vector<std::uint64_t> objects;
  starts.reserve(holding.rows + 1);
  for (const PartOf& part : parts) {
    pulse_.step(std::span(part->lengths).size_bytes());
    for (const std::uint64_t length : part->lengths) starts.push_back(starts.back() + length);
    holding.most_units =
        std::max<std::uint64_t>(holding.most_units, std::ranges::max(part->lengths));
    objects.insert(objects.end(), part->objects.begin(), part->objects.end());
  }
  holding.units = starts.back();
  catalog_.set_lists(starts, objects);
  if (holding.form == Form::kSparse) {
    holding.places_dtype = *dtype_of_places(parts);
    return;
  }
  holding.unit_bytes = field.row_bytes();
  holding.varying = 1;
  field.shape.insert(field.shape.begin(), holding.most_units);
}

void ArrayCataloguer::add_places(std::span<const PartOf> parts, FieldSurvey& field) {
  recipes_.clear();
  for (const PartOf& part : parts) {
    if (part->flat.empty()) continue;
    const PartOf places = flat_arrays_of(part).back();
    add_sources(places, [&] { return places.how().recipe; }, places.how(), field);
    add_room(places.how().recipe.layout, field.holding.place_bytes(), field);
  }
}

void ArrayCataloguer::add_sources(const PartOf& part, const MakeRecipe& make_recipe,
                                  const Interpretation& owner, FieldSurvey& field) {
  const Findings& findings = *part.findings;
  Holding& holding = field.holding;
  for (const FoundSlice& slice : part->slices) {
    const Layout& layout =
        slice.layout ? findings.layouts[*slice.layout] : part.how().recipe.layout;
    add_room(layout, part.how().has_names ? sizeof(std::int64_t) : dtype_size(field.dtype), field);
    Source source{
        .rows = slice.rows,
        .skipped_rows = slice.skipped_rows,
        .stored_rows = slice.stored_rows,
        .start = slice.address,
        .first_value = holding.units,
        .recipe = recipe_number(make_recipe, owner, layout),
        .named_file = catalog_.number_of(findings.files[slice.named_file]),
        .data_file = catalog_.number_of(findings.files[slice.data_file]),
        .first_other_file = catalog_.file_count(),
        .other_files = static_cast<std::uint32_t>(slice.other_files.size()),
        .has_stream_rows = holding.grain == Grain::kRow && holding.form <= Form::kByArray};
    for (const std::uint32_t file : slice.other_files) catalog_.add_file(findings.files[file]);
    if (layout.route == Route::kChunked) {
      const auto [known, is_new] = index_starts_.try_emplace(
          derive_key({slice.key, layout.axis, layout.rank}), survey_.indexed_chunks);
      source.start = known->second;
      source.builds_index = is_new;
      survey_.indexed_chunks += is_new ? layout.chunk_count(slice.stored_rows) : 0;
      survey_.indexed_datasets += is_new ? 1 : 0;
    }
    catalog_.add_source(source, slice.name.empty() ? part->name : slice.name);
    if (holding.form != Form::kByArray) continue;
    const std::uint64_t values = element_count(part.how().shape);
    holding.units += std::min(saturating_product(values, slice.rows), ~holding.units);
    holding.most_units = std::max(holding.most_units, values);
  }
}

std::uint32_t ArrayCataloguer::recipe_number(const MakeRecipe& make_recipe,
                                             const Interpretation& owner, const Layout& layout) {
  const auto [known, is_new] = recipes_.try_emplace({&owner, &layout});
  if (!is_new) return known->second;
  Recipe recipe = make_recipe();
  const Layout own = std::exchange(recipe.layout, layout);
  recipe.layout.picked_axis = own.picked_axis;
  recipe.layout.picked = own.picked;
  return known->second = catalog_.number_of(recipe);
}

}  // namespace stoker
