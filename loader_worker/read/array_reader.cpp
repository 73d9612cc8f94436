#include "loader_worker/read/array_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/views.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostOpenArrays = 12;

}  // namespace

Node& ArrayReader::node_of(const Source& source) {
  const auto known = std::ranges::find(open_, &source, &OpenArray::source);
  if (known != open_.end()) return *known->node;

  const std::string name = catalog_.name_of(source);
  if (!file_ || file_number_ != source.named_file) {
    file_ = format_.open(store_.find(catalog_.file(source.named_file)), name);
    file_number_ = source.named_file;
  }
  const View view = catalog_.view_of(source);
  std::unique_ptr<Node> node =
      view.kind == View::Kind::kNone ? require_array(*file_, name) : open_view(*file_, view);
  const KnownFile then = catalog_.file(source.data_file);
  const KnownFile now = node->file();
  if (!has_same_content(then.stamp, now.stamp, now.path != then.path) &&
      !now.stamp.is_of_same_file(store_.stamp(store_.find(then)).value_or(FileStamp{}))) {
    throw_file_changed(then.path);
  }
  if (open_.size() == kMostOpenArrays) open_.pop_back();
  return *open_.emplace_front(OpenArray{&source, std::move(node)}).node;
}

std::span<const std::byte> ArrayReader::read(const Source& source, const Box& box) {
  const Layout& layout = catalog_.layout_of(source);
  if (source.other_files > 0 && std::ranges::count(unchecked_, &source) == 0)
    unchecked_.push_back(&source);
  try {
    Node& node = node_of(source);
    const Box own = own_box(layout, box);
    // First, since a chunk that can't be found may be damage.
    const std::span<const std::byte> elements = node.read(own, layout.reading);
    if (layout.refuses_unwritten && !is_written(node, own)) refuse_unwritten(source, box);
    return elements;
  } catch (const Unreadable& refusal) {
    throw DataError(catalog_.describe(source) + " " + refusal.what());
  } catch (const DataError&) {
    check_other_files();  // a change explains it better than damage does
    throw;
  }
}

void ArrayReader::check_other_files() {
  for (const Source* source : std::exchange(unchecked_, {})) {
    for (std::uint32_t other = 0; other < source->other_files; ++other) {
      // It is opened by its name, so it may not even be renamed.
      const KnownFile file = catalog_.file(source->first_other_file + other);
      if (store_.find(file) != file.path) throw_file_changed(file.path);
    }
  }
}

void ArrayReader::refuse_unwritten(const Source& source, Box box) {
  const Layout& layout = catalog_.layout_of(source);
  if (!source.has_stream_rows) {
    const Box own = own_box(layout, box);
    throw DataError(fmt::format(
        "{} was never written in the box at {}{}", catalog_.describe(source),
        format_shape(std::span(own.origin).first(layout.rank - (layout.is_one_row ? 1 : 0))),
        kWayOutOfUnwritten));
  }
  if (!layout.part_axis) return refuse_unwritten_rows(source, box, 0);
  std::uint64_t& part = box.origin[*layout.part_axis];
  for (const std::uint64_t end = part + std::exchange(box.extent[*layout.part_axis], 1); part < end;
       ++part)
    refuse_unwritten_rows(source, box, part * source.stored_rows);
}

void ArrayReader::refuse_unwritten_rows(const Source& source, Box box, std::uint64_t earlier_rows) {
  const Layout& layout = catalog_.layout_of(source);
  std::uint64_t& row = box.origin[layout.axis];
  const std::uint64_t end =
      std::min(row + std::exchange(box.extent[layout.axis], 1), source.skipped_rows + source.rows);
  const auto is_taken = [&](std::uint64_t until) {
    return is_taken_(
        {source.field_row(earlier_rows + row), source.field_row(earlier_rows + until)});
  };
  row = std::max(row, source.skipped_rows);
  if (row >= end || !is_taken(end)) return;
  for (; row < end; ++row) {
    if (!is_taken(row + 1) || is_written(node_of(source), own_box(layout, box))) continue;
    throw DataError(fmt::format("{} was never written at row {}{}", catalog_.describe(source),
                                format_count(earlier_rows + row), kWayOutOfUnwritten));
  }
}

}  // namespace stoker
