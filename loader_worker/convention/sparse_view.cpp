#include <algorithm>

#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/views.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kEntriesAtOnce = 65'536;
// Each band of a matrix that is stored by column takes a pass over all of it.
constexpr std::uint64_t kBandBytesByColumn = 32 * kMiB;
constexpr std::uint64_t kMostBandsByColumn = 128;

void require_sound(bool is_sound) {
  if (!is_sound) throw Unreadable("is a sparse matrix that contradicts itself. Write it again.");
}

// An array with one axis. It keeps the latest chunks, in which the next rows often begin.
class List {
 public:
  explicit List(std::unique_ptr<Node> node) : reader_(std::move(node)) {
    require_sound(reader_.facts().dims.size() == 1);
  }

  std::uint64_t size() const { return reader_.facts().dims[0]; }
  DType dtype() const { return reader_.facts().element.dtype; }

  const std::byte* values(std::uint64_t first, std::uint64_t end) {
    require_sound(first < end && end <= size());
    const std::uint64_t item = dtype_size(dtype());
    if (first < first_ || end > first_ + kept_.size() / item) {
      const std::uint64_t unit = reader_.facts().filters.empty() ? 1 : reader_.facts().chunk[0];
      kept_ = {};
      first_ = round_down(first, unit);
      kept_ = reader_.read({{first_}, {std::min(round_up(end, unit), size()) - first_}}, dtype());
    }
    return &kept_[(first - first_) * item];
  }

  // A negative one comes out huge.
  void places(std::uint64_t first, std::uint64_t end, std::vector<std::uint64_t>& result) {
    const std::byte* stored = values(first, end);
    result.resize(end - first);
    visit_dtype(dtype(), [&]<typename Value>(Value) {
      require_sound(std::is_integral_v<Value>);
      for (std::size_t index = 0; index < result.size(); ++index)
        result[index] = static_cast<std::int64_t>(load<Value>(stored, index));
    });
  }

 private:
  NumberReader reader_;
  std::uint64_t first_ = 0;
  std::span<const std::byte> kept_;
};

// Its first axis is the compressed one, whose places are called lines here.
class SparseArray final : public ComposedArray {
 public:
  SparseArray(const File& file, const View& view)
      : values_(take(require_array(file, view.paths[0]))),
        places_(take(require_array(file, view.paths[1]))),
        starts_(take(require_array(file, view.paths[2]))) {
    const std::uint64_t lines = view.numbers[0];
    const std::uint64_t width = view.numbers[1];
    require_sound(starts_.size() == lines + 1 && values_.size() == places_.size());
    facts().dims = {lines, width};
    facts().element = number_type(values_.dtype());
    facts().is_column_major = view.kind == View::Kind::kSparseByColumn;
    if (!facts().is_column_major) return;
    const std::uint64_t row_bytes = saturating_product(lines + 1, facts().element.bytes);
    facts().chunk = {lines, std::min(width, divide_up(kBandBytesByColumn, row_bytes))};
    facts().filters = {{.name = "being stored by column"}};
    if (width <= facts().chunk[1] * kMostBandsByColumn) return;
    throw Unreadable(
        "is a sparse matrix of over 4 GiB, stored by column. Store it by row, with tocsr().");
  }

  std::span<const std::byte> read(const Box& box, Reading /*reading*/) override {
    dense_.assign(box.extent[0] * box.extent[1] * facts().element.bytes, std::byte{0});
    starts_.places(box.origin[0], box.origin[0] + box.extent[0] + 1, line_starts_);
    require_sound(std::ranges::is_sorted(line_starts_) && line_starts_.back() <= values_.size());
    for (std::uint64_t first = line_starts_.front(); first < line_starts_.back();
         first += kEntriesAtOnce) {
      add_entries(box, first, std::min(first + kEntriesAtOnce, line_starts_.back()));
    }
    return dense_;
  }

 private:
  // Entries in one place add up, as in SciPy.
  void add_entries(const Box& box, std::uint64_t first, std::uint64_t end) {
    places_.places(first, end, entry_places_);
    require_sound(std::ranges::max(entry_places_) < facts().dims[1]);
    const std::byte* values = values_.values(first, end);
    std::size_t line = std::ranges::upper_bound(line_starts_, first) - line_starts_.begin() - 1;
    visit_dtype(values_.dtype(), [&]<typename Value>(Value) {
      for (std::uint64_t entry = 0; entry < end - first; ++entry) {
        while (first + entry >= line_starts_[line + 1]) ++line;
        const std::uint64_t place = entry_places_[entry] - box.origin[1];
        if (place >= box.extent[1]) continue;
        const std::uint64_t index = line * box.extent[1] + place;
        const auto earlier = load<Value>(dense_.data(), index);
        const auto value = load<Value>(values, entry);
        const bool stands = earlier != 0 && values_.dtype() == DType::kBool;
        store(dense_.data(), index, stands ? earlier : static_cast<Value>(earlier + value));
      }
    });
  }

  List values_;
  List places_;
  List starts_;
  std::vector<std::uint64_t> line_starts_;
  std::vector<std::uint64_t> entry_places_;
  std::vector<std::byte> dense_;
};

}  // namespace

std::unique_ptr<Node> open_sparse(const File& file, const View& view) {
  return std::make_unique<SparseArray>(file, view);
}

}  // namespace stoker
