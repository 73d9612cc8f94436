#include "loader_worker/format/npy/file.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "loader_worker/format/npy/header.hpp"

namespace stoker {
namespace {

struct Opened {
  DataFile file;
  ArrayFacts facts;
};

std::uint64_t value_bytes(const ArrayFacts& facts) {
  return saturating_product(element_count(facts.dims), facts.element.bytes);
}

class NpyArray final : public Node {
 public:
  explicit NpyArray(std::shared_ptr<Opened> opened) : opened_(std::move(opened)) {}

  const ArrayFacts* array() const override { return &opened_->facts; }
  std::uint64_t key() const override { return opened_->file.raw().identity(); }
  KnownFile file() const override { return opened_->file.known(); }
  std::uint64_t stored_bytes() override { return value_bytes(*array()); }
  void read_stored(std::uint64_t address, std::span<std::byte> bytes) override {
    opened_->file.read(address, bytes);
  }

  std::span<const std::byte> read(const Box& box, Reading /*reading*/) override {
    const Shape& dims = array()->dims;
    // The axes from `outer` on are one run of bytes.
    std::size_t outer = dims.size();
    std::uint64_t run_bytes = array()->element.bytes;
    for (bool is_whole = true; is_whole && outer > 0; is_whole = box.extent[outer] == dims[outer])
      run_bytes *= box.extent[--outer];
    const std::uint64_t runs = element_count({box.extent.begin(), box.extent.begin() + outer});
    const std::span<std::byte> bytes = buffer_.reserve(runs * run_bytes);
    for (std::uint64_t run = 0; run < runs; ++run) {
      std::uint64_t address = *array()->address;
      std::uint64_t stride = array()->element.bytes;
      std::uint64_t rest = run;
      for (std::size_t axis = dims.size(); axis-- > 0; stride *= dims[axis]) {
        address += (box.origin[axis] + (axis < outer ? rest % box.extent[axis] : 0)) * stride;
        if (axis < outer) rest /= box.extent[axis];
      }
      read_stored(address, bytes.subspan(run * run_bytes, run_bytes));
    }
    opened_->file.require_unchanged();
    return bytes;
  }

 private:
  std::shared_ptr<Opened> opened_;
  AlignedBuffer buffer_;
};

class NpyFile final : public File {
 public:
  explicit NpyFile(Opened opened) : opened_(std::make_shared<Opened>(std::move(opened))) {}

  KnownFile known() const override { return opened_->file.known(); }
  std::unique_ptr<Node> find(const std::string& /*path*/) const override {
    return std::make_unique<NpyArray>(opened_);
  }
  std::vector<std::string> array_paths() const override { return {"array"}; }
  bool is_one_array() const override { return true; }

 private:
  std::shared_ptr<Opened> opened_;
};

ArrayFacts read_header(DataFile& file) {
  const std::uint64_t header_bytes = npy_header_bytes(file.read_up_to(0, kNpyPreambleBytes));
  ArrayFacts facts = parse_npy_header(file.read_up_to(0, header_bytes));
  const std::uint64_t end = header_bytes + value_bytes(facts);
  if (end > file.bytes()) {
    throw Unreadable(fmt::format("is truncated: it has {} bytes of {}. Copy it again.",
                                 format_count(file.bytes()), format_count(end)));
  }
  if (end == file.bytes()) return facts;
  throw Unreadable(file.read_up_to(end, kNpyMagic.size()) == kNpyMagic
                       ? "holds several arrays, end to end. Save each to a file of its own."
                       : "has more bytes than its header says. Save it again.");
}

}  // namespace

std::unique_ptr<File> open_npy(DataFile file) {
  try {
    ArrayFacts facts = read_header(file);
    return std::make_unique<NpyFile>(Opened{std::move(file), std::move(facts)});
  } catch (const Unreadable& refusal) {
    throw DataError(fmt::format("{}: the file {}", file.path(), refusal.what()));
  }
}

}  // namespace stoker
