#include "loader_worker/survey/list_lengths.hpp"

#include <fmt/format.h>
#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/survey/finder.hpp"
#include "loader_worker/values/lists.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLeastListedAtOnce = 1 << 16;

// Whole chunks, so that each is decoded once.
std::uint64_t listed_at_once(const ArrayFacts& facts) {
  return round_up(kLeastListedAtOnce, facts.chunk.empty() ? 1 : facts.chunk.front());
}

void add_offsets(OffsetParser& parser, DType dtype, std::span<const std::byte> offsets,
                 std::uint64_t entries) {
  if (parser.add(dtype, offsets)) return;
  throw Unreadable(
      fmt::format("has an offset at {} that is out of order, or no place among {} values. It needs "
                  "a start for each row, and then the end.",
                  format_count(parser.count()), format_count(entries)));
}

RowRange hand_over(OffsetParser& parser, FoundPart& part) {
  part.lengths = std::move(parser.lengths);
  part.rows = part.lengths.size();
  return {parser.first(), parser.last()};
}

}  // namespace

RowRange read_offsets(const File& file, const std::string& path, const FieldSpec& keys,
                      std::uint64_t entries, const SurveyRequest& request, FoundPart& part) try {
  const std::unique_ptr<Node> node = require_array(file, path);
  const ArrayFacts& facts = *node->array();
  const Reading reading = reading_for(facts, keys.members);
  const Elements elements = choose_elements(node->type_as(reading), keys.members);
  if (facts.dims.size() != 1 || !elements.shape.empty() ||
      elements.type.kind != ElementType::Kind::kNumbers)
    throw Unreadable(
        "is no list of numbers, so no offsets. Name one with a start for each row, and then the "
        "end.");
  require_room_for_findings(saturating_product(facts.dims[0], sizeof(std::uint64_t)), request);
  refuse_lost_chunks(*node, fmt::format(R"({}: "{}")", file.known().path, path));
  OffsetParser parser(entries);
  ElementDecoder decoder;
  for (std::uint64_t first = 0; first < facts.dims[0]; first += listed_at_once(facts)) {
    const Box box{{first}, {std::min(listed_at_once(facts), facts.dims[0] - first)}};
    add_offsets(
        parser, elements.dtype,
        decoder.decode({elements.format, elements.runs}, elements.dtype, node->read(box, reading)),
        entries);
    if (!is_written(*node, box))
      throw Unreadable("has offsets that were never written. Write the file again.");
  }
  return hand_over(parser, part);
} catch (const Unreadable& refusal) {
  throw DataError(fmt::format(R"({}: "{}" {})", file.known().path, path, refusal.what()));
}

RowRange take_given_offsets(const Values& offsets, const std::string& subject,
                            std::uint64_t entries, FoundPart& part) try {
  if (offsets.shape.size() != 1 || !offsets.texts.empty())
    throw Unreadable("are no list of numbers. Give one.");
  OffsetParser parser(entries);
  add_offsets(parser, offsets.dtype, std::as_bytes(std::span(offsets.numbers)), entries);
  return hand_over(parser, part);
} catch (const Unreadable& refusal) {
  throw DataError(fmt::format(R"({}: its "offsets" {})", subject, refusal.what()));
}

void locate_rows_in_heap(const File& file, Interpreted& array, const SurveyRequest& request,
                         FoundPart& part) {
  Node& node = *array.node;
  const Layout& layout = array.how.recipe.layout;
  const std::uint64_t file_bytes = node.file().stamp.bytes;
  const auto refuse = [&](const std::string& cause) {
    throw DataError(fmt::format(R"({}: "{}" {})", file.known().path, array.path, cause));
  };
  require_room_for_findings(saturating_product(array.rows, 2 * sizeof(std::uint64_t)), request);
  const std::uint64_t at_once = listed_at_once(*node.array());
  for (std::uint64_t first = 0; first < array.rows; first += at_once) {
    const Box box{{first}, {std::min(at_once, array.rows - first)}};
    if (layout.refuses_unwritten && !is_written(node, box))
      refuse(R"(has rows that were never written. Set "decode" to "raw" to take them as empty.)");
    for (const HeapObject& object : node.locate_lists(box)) {
      if (object.entries > 0 &&
          (object.collection >= file_bytes || object.number >> kObjectNumberBits != 0 ||
           object.entries > file_bytes / layout.element.bytes)) {
        refuse(
            fmt::format("has a list in row {} whose place or size is impossible. The file is "
                        "damaged; restore it.",
                        format_count(part.lengths.size())));
      }
      part.lengths.push_back(object.entries);
      part.objects.push_back(object.collection << kObjectNumberBits | object.number);
    }
  }
}

void keep_rows(RowRange rows, std::vector<FoundSlice>& slices) {
  std::uint64_t first = 0;
  for (FoundSlice& slice : slices) {
    const std::uint64_t end = first + slice.rows;
    const std::uint64_t start = std::clamp(rows.first, first, end);
    slice.skipped_rows += start - std::exchange(first, end);
    slice.rows = std::clamp(rows.end, start, end) - start;
  }
  std::erase_if(slices, [](const FoundSlice& slice) { return slice.rows == 0; });
}

}  // namespace stoker
