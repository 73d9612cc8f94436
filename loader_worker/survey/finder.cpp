#include "loader_worker/survey/finder.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <unordered_map>

#include <cmath>
#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/protocol/encoding.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/survey/default_fields.hpp"
#include "loader_worker/survey/homes.hpp"
#include "loader_worker/survey/list_lengths.hpp"
#include "loader_worker/survey/listed_field.hpp"
#include "loader_worker/survey/matches.hpp"
#include "loader_worker/survey/row_agreement.hpp"
#include "loader_worker/survey/slices.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

template <typename Item>
std::uint32_t number_in(std::map<Item, std::uint32_t>& numbers, std::vector<Item>& items,
                        const Item& item) {
  const auto [known, is_new] = numbers.try_emplace(item, items.size());
  if (is_new) items.push_back(item);
  return known->second;
}

class Finder {
 public:
  Finder(const Agenda& agenda, const Errand& errand, Store& store, Format& format)
      : agenda_(agenda), errand_(errand), store_(store), format_(format) {}

  Findings run() {
    found_.group = errand_.group;
    const FileGroup& group = agenda_.groups[errand_.group];
    for (file_number_ = errand_.first_file; file_number_ < errand_.end_file; ++file_number_) {
      const std::unique_ptr<File> file =
          format_.open(group.files[file_number_], agenda_.fields[group.fields[0]].keys.dataset);
      number_of(file->known(), true);
      Interpreter interpreter(*file, agenda_.request);
      find_fields({*file, interpreter});
      if (!group.has_homes) continue;
      const auto names =
          errand_.part_names ? *errand_.part_names : first_names_of_homes(*file, agenda_.request);
      const FoundHomes homes = find_homes(*file, names, agenda_.request);
      for (std::size_t number = 0; number < homes.size(); ++number) {
        look_ahead(*file, number, homes.size(),
                   [&](std::size_t index) { return homes[index].first; });
        const auto& [home, key] = homes[number];
        found_.home_keys.push_back(key);
        found_.homes.push_back({file_number_, home});
        bytes_ += sizeof(Home) + home.size();
        find_fields(
            {*file, interpreter, home, static_cast<std::uint32_t>(found_.homes.size() - 1)});
      }
    }
    found_.has_followed_links |= format_.has_followed_links();
    return std::move(found_);
  }

 private:
  // A part of a file, or else its root.
  struct Scene {
    const File& file;
    Interpreter& interpreter;
    std::string name;
    std::uint32_t home = kNoHome;
  };

  void find_fields(const Scene& scene) {
    RowLabelCheck labels(scene.file.known().path);
    for (const std::uint32_t field : agenda_.groups[errand_.group].fields) {
      const SurveyedField& wanted = agenda_.fields[field];
      if (wanted.keys.reads_files() &&
          is_for_each_home(wanted, agenda_.request.parts) == (scene.home != kNoHome))
        find_field(scene, labels, field);
    }
    if (!agenda_.seen_by_default || errand_.group != 0 || agenda_.request.is_of_first_edition)
      return;
    const bool is_first = file_number_ == 0 && scene.home == kNoHome;
    if (is_first ||
        (scene.home == kNoHome && (!agenda_.request.parts.empty() || !errand_.is_first_of_file)))
      return;
    constexpr std::size_t kMostNamed = 100;
    for (std::string& name : arrays_for_defaults(scene.file, scene.name)) {
      if (!scene.file.is_one_array() &&
          !std::ranges::binary_search(*agenda_.seen_by_default, name) &&
          found_.left_out.size() < kMostNamed)
        found_.left_out.push_back(std::move(name));
    }
  }

  void find_field(const Scene& scene, RowLabelCheck& labels, std::uint32_t field) {
    const SurveyedField& wanted = agenda_.fields[field];
    const std::string path = path_in_home(scene.name, wanted.keys.dataset);
    const bool is_at_root = scene.home == kNoHome;
    const bool is_first = file_number_ == 0;
    if (wanted.keys.dataset.find('*') == std::string::npos || !is_pattern(scene.file, path)) {
      if (is_at_root && !errand_.is_first_of_file) return;
      const std::uint64_t likely_number = is_at_root ? file_number_ + 1
                                          : is_first ? errand_.earlier_names + scene.home + 1
                                                     : 0;
      Labels own = add_node(scene, {.field = field, .name = path}, nullptr, likely_number);
      if (agenda_.request.joins_by_position || !has_any(own) || !wanted.has_rows() ||
          !wanted.keys.offsets.empty())
        return;
      if (agenda_.groups.size() > 1 || agenda_.request.runs_across_parts)
        found_.parts.back().row_labels = labels.digest(path, own);
      return labels.add(path, std::move(own));
    }
    if (wanted.keys.per != Per::kRow || !wanted.keys.offsets.empty()) {
      throw SpecError(fmt::format(
          R"(field "{}": each match of "*" is a sample, so it has no "per" or "offsets". Name the groups in "parts".)",
          wanted.keys.name));
    }
    const auto given = is_at_root ? errand_.names.find(head_of(path)) : errand_.names.end();
    const std::optional<Sort> sort = agenda_.request.sort;
    std::uint64_t count = errand_.earlier_names;
    const auto add = [&](Match match) {
      add_node(scene, {.field = field, .name = match.path, .stem = match.stem},
               std::move(match.node), is_first && is_at_root ? ++count : 0);
    };
    if (given != errand_.names.end())
      return for_each_match(scene.file, path, given->second, sort, add);
    for_each_match(scene.file, path, names_under(scene.file, head_of(path), sort), sort, add);
  }

  // `likely_number` is the part's among all its field's, or 0. Returns the labels of its rows.
  Labels add_node(const Scene& scene, FoundPart part, std::unique_ptr<Node> node,
                  std::uint64_t likely_number) {
    const SurveyedField& wanted = agenda_.fields[part.field];
    part.file = file_number_;
    part.home = scene.home;
    if (!wanted.keys.attribute.empty()) {
      if (!node) node = require_node(scene.file, part.name);
      number_of(node->file(), true);
      part.rows = 1;
      part.attribute = attribute_of(*node, wanted.keys.attribute,
                                    subject_of(scene.file, part.name.empty() ? "/" : part.name));
      keep(std::move(part));
      return {};
    }
    Interpreted array =
        scene.interpreter.interpret(part.name, wanted, !part.stem.empty(), std::move(node));
    if (array.rows == 0 && wanted.keys.part_axis) {
      part.elements = array.how.recipe.layout.part_count();
      found_.without_rows.push_back(part);
    }
    if (array.rows == 0 && wanted.keys.offsets.empty()) return {};
    if (array.rows > 0) describe_array(scene.file, array, wanted.keys, part);
    if (array.rows == 0) part.interpretation = kNoInterpretation;
    if (likely_number > 0 && is_sampled(likely_number)) part.sample = sample_of_content(array);
    if (wanted.keys.per == Per::kStream) part.content = hash_of_content(array);
    if (!wanted.keys.offsets.empty()) {
      cut_by_offsets(scene, wanted, part);
    } else if (array.how.is_in_heap) {
      locate_rows_in_heap(scene.file, array, agenda_.request, part);
    } else if (is_sparse_by_row(array.how.recipe) && wanted.keys.stacked.empty() &&
               wanted.service == SurveyedField::Service::kNone) {
      find_sparse_rows(scene, array, part);
    }
    if (part.rows > 0) keep(std::move(part));
    return std::move(array.row_labels);
  }

  void keep(FoundPart part) {
    bytes_ += sizeof(FoundPart) / 2 + part.name.size() + part.stem.size() +
              sizeof(std::uint64_t) * (part.lengths.size() + part.objects.size());
    if (part.attribute) bytes_ += encode(*part.attribute).size();
    require_room_for_findings(bytes_, agenda_.request);
    found_.parts.push_back(std::move(part));
  }

  static std::string subject_of(const File& file, const std::string& path) {
    return fmt::format(R"({}: "{}")", file.known().path, path);
  }

  std::uint64_t hash_of_content(Interpreted& array) const {
    const Layout& layout = array.how.recipe.layout;
    const ArrayFacts& facts = *array.node->array();
    const bool is_alone =
        agenda_.groups[errand_.group].files.size() == 1 && agenda_.request.parts.empty();
    if (is_alone || array.how.is_in_heap) return 0;
    require_room_for_findings(
        saturating_product(element_count(facts.dims),
                           layout.element.bytes + layout.element.values * sizeof(double)),
        agenda_.request);
    const std::span<const std::byte> stored = array.node->read(whole_box(facts), layout.reading);
    ElementDecoder decoder;
    const ElementRecipe recipe = array.how.recipe.elements();
    if (array.how.has_names)
      return hash_bytes(decoder.decode(recipe, recipe.runs[0].dtype, stored));
    const std::span<const std::byte> bytes = decoder.decode(recipe, DType::kFloat64, stored);
    bool is_rounded = false;
    for (std::size_t index = 0;
         dtype_kind(array.how.held) != NumberKind::kFloat && index < bytes.size() / sizeof(double);
         ++index)
      is_rounded |= std::abs(load<double>(bytes.data(), index)) >= 0x1p53;
    return hash_bytes(is_rounded ? decoder.decode(recipe, array.how.held, stored) : bytes);
  }

  void cut_by_offsets(const Scene& scene, const SurveyedField& wanted, FoundPart& part) {
    const FieldSpec& offsets = wanted.keys.offsets.front();
    if (!wanted.may_differ) {
      throw SpecError(fmt::format(
          R"(field "{}": with "offsets", its samples differ in length. Set "ragged" to true, or to a shape to pad to.)",
          wanted.keys.name));
    }
    if (!offsets.files.empty() || offsets.info || !offsets.attribute.empty() ||
        !offsets.stacked.empty() || offsets.steps.has_any<Columns, Scale>() ||
        (offsets.values && !offsets.has_values_by_row())) {
      throw SpecError(fmt::format(
          R"(field "{}": "offsets" must be a dataset or a member beside it, or a list of "values".)",
          wanted.keys.name));
    }
    if (offsets.values && (file_number_ > 0 || !errand_.is_first_of_file ||
                           (scene.home != kNoHome && scene.home > 0)))
      throw SpecError(fmt::format(
          R"(field "{}": "offsets" that are "values" suit only one part. Store them in each.)",
          wanted.keys.name));
    const std::uint64_t all = part.rows;
    const RowRange entries =
        offsets.values ? take_given_offsets(offsets.values->values,
                                            subject_of(scene.file, part.name), all, part)
                       : read_offsets(scene.file, path_in_home(scene.name, offsets.dataset),
                                      offsets, all, agenda_.request, part);
    keep_rows(entries, part.slices);
    part.has_unused_entries = entries.size() < all;
  }

  static bool is_sparse_by_row(const Recipe& recipe) {
    const Layout& layout = recipe.layout;
    return recipe.view.kind == View::Kind::kSparse && layout.axis == 0 && !layout.is_one_row &&
           !layout.part_axis && !layout.element.packing.is_used;
  }

  void find_sparse_rows(const Scene& scene, const Interpreted& matrix, FoundPart& part) {
    const std::vector<std::string>& paths = matrix.how.recipe.view.paths;
    for (const std::string& path : {paths[0], paths[1]}) {
      Interpreted array = scene.interpreter.interpret(
          path, {{.decode = agenda_.fields[part.field].keys.decode}}, false);
      if (array.rows == 0) break;
      describe_array(scene.file, array, {},
                     part.flat.emplace_back(FoundPart{part.field, part.file, part.home, 0, path}));
    }
    const RowRange entries = read_offsets(
        scene.file, paths[2], {}, part.flat.empty() ? 0 : part.flat[0].rows, agenda_.request, part);
    if (entries.first != 0)
      throw DataError(subject_of(scene.file, matrix.path) +
                      " is a sparse matrix that contradicts itself: its first row doesn't start at "
                      "0. Write it again.");
    for (FoundPart& flat : part.flat) keep_rows(entries, flat.slices);
  }

  void describe_array(const File& file, Interpreted& array, const FieldSpec& keys,
                      FoundPart& part) {
    part.key = array.node->key();
    part.rows = array.rows;
    part.elements = element_count(array.node->array()->dims);
    const std::size_t known = found_.interpretations.size();
    part.interpretation = number_in(interpretations_, found_.interpretations, array.how);
    if (part.interpretation == known) bytes_ += bytes_of(array.how);

    number_of(array.node->file(), true);
    const Slices slices = slices_of(file, array, keys, format_);
    if (!slices.slices.front().layout) refuse_unwritten_early(file, array);
    found_.has_followed_links |= slices.origins != 0;
    found_.origins = derive_key({found_.origins, slices.origins});
    for (const Slice& slice : slices.slices) {
      FoundSlice& added = part.slices.emplace_back(slice.found);
      if (added.name == part.name) added.name.clear();
      added.named_file = number_of(slice.named_file, true);
      added.data_file = number_of(slice.data_file, true);
      if (slice.layout) added.layout = number_in(layouts_, found_.layouts, *slice.layout);
      for (const std::string& path : slices.other_files)
        added.other_files.push_back(
            number_of({path, store_.stamp(path).value_or(FileStamp{})}, false));
      bytes_ += sizeof(FoundSlice) / 2 + added.name.size() + 4 * added.other_files.size();
    }
  }

  // Reading would refuse them too, but perhaps hours later. The index sees to chunks.
  void refuse_unwritten_early(const File& file, Interpreted& array) const {
    const ArrayFacts& facts = *array.node->array();
    if (!array.how.recipe.layout.refuses_unwritten || facts.storage == Storage::kChunked) return;
    const std::string subject = fmt::format(R"({}: "{}")", file.known().path, array.path);
    if (facts.hides_unwritten_rows) {
      throw DataError(fmt::format(
          R"({} was repacked from a dataset of which a part was never written. Leave those rows out, and set "decode" to "raw".)",
          subject));
    }
    if (!agenda_.request.takes_every_row || is_written(*array.node, whole_box(facts))) return;
    throw DataError(fmt::format(
        "{} {}was never written{}", subject,
        facts.storage == Storage::kVirtual ? "is a virtual dataset of which a part " : "",
        kWayOutOfUnwritten));
  }

  static std::uint64_t bytes_of(const Interpretation& how) {
    return sizeof how + sizeof(Category) * (how.categories.size() + how.columns.size());
  }

  std::uint32_t number_of(const KnownFile& file, bool is_counted) {
    const auto [known, is_new] = files_.try_emplace(file.path, found_.files.size());
    if (is_new) found_.files.push_back(file);
    found_.is_counted.resize(found_.files.size());
    if (is_counted) found_.is_counted[known->second] = true;
    return known->second;
  }

  const Agenda& agenda_;
  const Errand& errand_;
  Store& store_;
  Format& format_;
  std::uint32_t file_number_ = 0;
  Findings found_;
  std::uint64_t bytes_ = 0;
  std::unordered_map<std::string, std::uint32_t> files_;
  std::map<Interpretation, std::uint32_t> interpretations_;
  std::map<Layout, std::uint32_t> layouts_;
};

}  // namespace

Findings run_errand(const Agenda& agenda, const Errand& errand, Store& store, Format& format) {
  return Finder(agenda, errand, store, format).run();
}

bool is_sampled(std::uint64_t number) {
  return number <= 16 || std::has_single_bit(number);
}

// Stored states hold the result, so it must not depend on how this version reads the array.
std::uint64_t sample_of_content(Interpreted& array) {
  if (array.rows == 0) return 0;
  Node& node = *array.node;
  const ArrayFacts& facts = *node.array();
  const Layout& layout = array.how.recipe.layout;
  const std::uint64_t rows = array.rows / layout.part_count();
  const std::uint64_t chunks = layout.chunk_count(rows);
  if (chunks == 0) return 0;
  if (facts.storage == Storage::kComposed) {
    try {
      return hash_bytes(node.read(own_box(layout, layout.chunk_box(1, 0, 0)), layout.reading));
    } catch (const Unreadable&) {
      return 0;  // reading will tell
    }
  }
  const std::uint64_t file_bytes = node.file().stamp.bytes;
  std::array<std::byte, 2048> block{};
  std::uint64_t hash = 0;
  const auto add = [&](std::uint64_t address, std::uint64_t bytes) {
    if (address > file_bytes || bytes > file_bytes - address) return;  // reading will tell
    const auto part = std::span(block).first(std::min<std::uint64_t>(bytes, block.size()));
    node.read_stored(address, part);
    hash = derive_key({hash, bytes, hash_bytes(part)});
  };
  const std::uint64_t bytes = saturating_product(element_count(facts.dims), layout.element.bytes);
  for (std::uint64_t half = 0; half <= 2; ++half) {
    if (layout.route == Route::kContiguous) {
      const std::uint64_t start = (bytes - std::min<std::uint64_t>(bytes, block.size())) * half / 2;
      add(*facts.address + start, bytes - start);
    } else if (facts.storage == Storage::kChunked) {
      if (const auto chunk = locate_chunk(node, layout, rows, (chunks - 1) * half / 2))
        add(chunk->address, chunk->bytes);
    }
  }
  return hash;
}

void require_room_for_findings(std::uint64_t bytes, const SurveyRequest& request) {
  constexpr std::uint64_t kShareOfMemory = 5;
  if (bytes <= request.memory_bytes / kShareOfMemory) return;
  throw SpecError(fmt::format(
      R"("memory" is {}, too little for the list of this stream's datasets, with their names, classes and offsets. Raise it.)",
      format_bytes(request.memory_bytes)));
}

}  // namespace stoker
