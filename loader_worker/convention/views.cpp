#include "loader_worker/convention/views.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "common/plan/permutation.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/values/convert.hpp"
#include "loader_worker/values/strided_copy.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

class NullableArray final : public ComposedArray {
 public:
  NullableArray(const File& file, const std::string& values, const std::string& mask)
      : values_(take(require_array(file, values))), mask_(take(require_array(file, mask))) {
    if (values_.facts().dims != mask_.facts().dims || mask_.facts().element.bytes != 1)
      throw Unreadable("has a mask that doesn't suit its values. Write it again.");
    facts().dims = values_.facts().dims;
    facts().element = number_type(promote_dtypes(DType::kFloat32, values_.facts().element.dtype));
    follow_chunks_of(values_.facts());
  }

  std::span<const std::byte> read(const Box& box, Reading /*reading*/) override {
    const DType dtype = facts().element.dtype;
    const std::span<const std::byte> values = values_.read(box, dtype);
    const std::span<const std::byte> mask = mask_.read(box, mask_.facts().element.dtype);
    const bool may_be_rounded =
        values_.facts().element.bytes == 8 && values_.facts().element.dtype != DType::kFloat64;
    result_.assign(values.begin(), values.end());
    for (std::size_t index = 0; index < mask.size(); ++index) {
      if (mask[index] != std::byte{0}) {
        dtype == DType::kFloat32 ? store<float>(result_.data(), index, NAN)
                                 : store<double>(result_.data(), index, NAN);
      } else if (may_be_rounded && std::abs(load<double>(result_.data(), index)) >= 0x1p53) {
        throw Unreadable(
            R"(has an integer too large for a float, which its gaps need. Name its "values" and its "mask" as two fields.)");
      }
    }
    return result_;
  }

 private:
  NumberReader values_;
  NumberReader mask_;
  std::vector<std::byte> result_;
};

class ColumnsArray final : public ComposedArray {
 public:
  ColumnsArray(const File& file, const View& view) {
    std::map<std::string, std::size_t> numbers;
    DType dtype = DType::kBool;
    for (std::size_t place = 0; place < view.paths.size(); ++place) {
      const auto [known, is_new] = numbers.try_emplace(view.paths[place], blocks_.size());
      if (is_new) blocks_.push_back({NumberReader(take(open_column(file, view.paths[place])))});
      Block& block = blocks_[known->second];
      const Shape& dims = block.reader.facts().dims;
      if (dims.empty() || dims.size() > 2 || dims[0] != blocks_[0].reader.facts().dims[0] ||
          view.numbers[place] >= (dims.size() == 2 ? dims[1] : 1)) {
        throw Unreadable("has columns that don't suit each other. Write it again.");
      }
      block.picks.push_back({view.numbers[place], place});
      dtype = promote_dtypes(dtype, block.reader.facts().element.dtype);
    }
    facts().dims = {blocks_.at(0).reader.facts().dims[0]};
    if (view.kind == View::Kind::kColumns) facts().dims.push_back(view.paths.size());
    facts().element = number_type(dtype);
    for (const Block& block : blocks_) follow_chunks_of(block.reader.facts());
  }

  std::span<const std::byte> read(const Box& box, Reading /*reading*/) override {
    const bool has_axis = facts().dims.size() == 2;
    const std::uint64_t first = has_axis ? box.origin[1] : 0;
    const std::uint64_t width = has_axis ? box.extent[1] : 1;
    const std::uint64_t item = facts().element.bytes;
    result_.resize(box.extent[0] * width * item);
    for (Block& block : blocks_) {
      const Shape& dims = block.reader.facts().dims;
      const std::uint64_t stored_width = dims.size() == 2 ? dims[1] : 1;
      // A wide block, of which few columns may be wanted, goes a piece at a time.
      const std::uint64_t most = divide_up(kPieceBytes, stored_width * item);
      for (std::uint64_t row = 0; row < box.extent[0]; row += most) {
        const std::uint64_t rows = std::min(most, box.extent[0] - row);
        const auto values = block.reader.read({{box.origin[0] + row, 0}, {rows, stored_width}},
                                              facts().element.dtype);
        for (const Pick& pick : block.picks) {
          if (pick.place < first || pick.place >= first + width) continue;
          std::array axes{CopyAxis{rows, stored_width * item, width * item}};
          strided_copy(&result_[(row * width + pick.place - first) * item],
                       &values[pick.stored * item], axes, item);
        }
      }
    }
    return result_;
  }

 private:
  struct Block {
    NumberReader reader;
    std::vector<Pick> picks;
  };

  static std::unique_ptr<Node> open_column(const File& file, const std::string& path) {
    std::unique_ptr<Node> node = require_node(file, path);
    if (node->array() != nullptr) return node;
    return std::make_unique<NullableArray>(file, path + "/values", path + "/mask");
  }

  std::vector<Block> blocks_;
  std::vector<std::byte> result_;
};

class JoinedCharacters final : public ComposedArray {
 public:
  JoinedCharacters(const File& file, const std::string& path)
      : characters_(take(require_array(file, path))) {
    facts().dims = characters_->array()->dims;
    facts().element = {
        .kind = ElementType::Kind::kText, .bytes = facts().dims.back(), .text = Text::kNulPadded};
    facts().dims.pop_back();
    follow_chunks_of(*characters_->array());
  }

  std::span<const std::byte> read(const Box& box, Reading reading) override {
    Box whole = box;
    whole.origin[facts().dims.size()] = 0;
    whole.extent[facts().dims.size()] = facts().element.bytes;
    return characters_->read(whole, reading);
  }

 private:
  std::unique_ptr<Node> characters_;
};

}  // namespace

std::unique_ptr<Node> ComposedArray::take(std::unique_ptr<Node> part) {
  if (file_.path.empty()) {
    key_ = part->key();
    file_ = part->file();
  }
  const Origins own = part->origins();
  origins_.key = derive_key({origins_.key, own.key, part->key()});
  origins_.files.insert(origins_.files.end(), own.files.begin(), own.files.end());
  if (part->file().path != file_.path) origins_.files.push_back(part->file().path);
  return part;
}

void ComposedArray::follow_chunks_of(const ArrayFacts& part) {
  if (part.filters.empty()) return;
  facts_.filters = {{.name = "its parts' filters"}};
  const std::uint64_t rows = std::max(part.chunk[0], facts_.chunk.empty() ? 0 : facts_.chunk[0]);
  facts_.chunk = facts_.dims;
  facts_.chunk[0] = rows;
}

std::unique_ptr<Node> open_view(const File& file, const View& view) {
  switch (view.kind) {
    case View::Kind::kSparse:
    case View::Kind::kSparseByColumn: return open_sparse(file, view);
    case View::Kind::kNullable:
      return std::make_unique<NullableArray>(file, view.paths[0], view.paths[1]);
    case View::Kind::kCharacters: return std::make_unique<JoinedCharacters>(file, view.paths[0]);
    default: return std::make_unique<ColumnsArray>(file, view);
  }
}

}  // namespace stoker
