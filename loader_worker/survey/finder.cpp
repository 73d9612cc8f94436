#include "loader_worker/survey/finder.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <unordered_map>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/survey/matches.hpp"
#include "loader_worker/survey/row_agreement.hpp"
#include "loader_worker/survey/slices.hpp"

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
    const FileGroup& group = agenda_.groups[errand_.group];
    for (file_number_ = errand_.first_file; file_number_ < errand_.end_file; ++file_number_) {
      const std::unique_ptr<File> file =
          format_.open(group.files[file_number_], agenda_.fields[group.fields[0]].keys.dataset);
      number_of(file->known(), true);
      Interpreter interpreter(*file, agenda_.request);
      RowLabelCheck labels(file->known().path);
      for (const std::uint32_t field : group.fields) find_field(*file, interpreter, labels, field);
    }
    found_.has_followed_links |= format_.has_followed_links();
    return std::move(found_);
  }

 private:
  void find_field(const File& file, Interpreter& interpreter, RowLabelCheck& labels,
                  std::uint32_t field) {
    const SurveyedField& wanted = agenda_.fields[field];
    const std::string& path = wanted.keys.dataset;
    if (!is_pattern(file, path)) {
      if (!errand_.is_first_of_file) return;
      Interpreted array = interpreter.interpret(path, wanted, false);
      if (array.rows == 0) return;
      add_part(file, array, {.field = field, .name = path}, file_number_ + 1);
      if (agenda_.request.joins_by_position || !has_any(array.row_labels)) return;
      if (agenda_.groups.size() > 1) {
        found_.parts.back().row_labels = labels.digest(path, array.row_labels);
      }
      return labels.add(path, std::move(array.row_labels));
    }
    const auto given = errand_.names.find(head_of(path));
    const std::optional<Sort> sort = agenda_.request.sort;
    std::uint64_t count = 0;
    const auto add = [&](Match match) {
      Interpreted array = interpreter.interpret(match.path, wanted, true, std::move(match.node));
      add_part(file, array, {.field = field, .name = match.path, .stem = match.stem},
               file_number_ == 0 && errand_.is_first_of_file ? ++count : 0);
    };
    if (given != errand_.names.end()) return for_each_match(file, path, given->second, sort, add);
    for_each_match(file, path, names_under(file, head_of(path), sort), sort, add);
  }

  // `likely_number` is the part's among all its field's, or 0.
  void add_part(const File& file, Interpreted& array, FoundPart part, std::uint64_t likely_number) {
    part.file = file_number_;
    part.key = array.node->key();
    part.rows = array.rows;
    part.elements = element_count(array.node->array()->dims);
    if (likely_number > 0 && is_sampled(likely_number)) part.sample = sample_of_content(array);
    const std::size_t known = found_.interpretations.size();
    part.interpretation = number_in(interpretations_, found_.interpretations, array.how);
    if (part.interpretation == known) bytes_ += bytes_of(array.how);

    number_of(array.node->file(), true);
    const Slices slices = slices_of(file, array, agenda_.fields[part.field].keys, format_);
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
    bytes_ += sizeof(FoundPart) / 2 + part.name.size() + part.stem.size();
    require_room_for_findings(bytes_, agenda_.request);
    found_.parts.push_back(std::move(part));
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
  Node& node = *array.node;
  const ArrayFacts& facts = *node.array();
  const Layout& layout = array.how.recipe.layout;
  const std::uint64_t chunks = layout.chunk_count(array.rows);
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
      if (const auto chunk = locate_chunk(node, layout, array.rows, (chunks - 1) * half / 2))
        add(chunk->address, chunk->bytes);
    }
  }
  return hash;
}

void require_room_for_findings(std::uint64_t bytes, const SurveyRequest& request) {
  constexpr std::uint64_t kShareOfMemory = 5;
  if (bytes <= request.memory_bytes / kShareOfMemory) return;
  throw SpecError(fmt::format(
      R"("memory" is {}, too little for the list of this stream's datasets, with their names and classes. Raise it.)",
      format_bytes(request.memory_bytes)));
}

}  // namespace stoker
