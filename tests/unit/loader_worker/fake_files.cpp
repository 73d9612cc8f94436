#include "tests/unit/loader_worker/fake_files.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace stoker {
namespace {

using Content = FakeFiles::Content;

void append_box(const FakeTable& table, const Box& box, std::vector<std::int32_t>& words) {
  for (std::uint64_t row = 0; row < box.extent[0]; ++row) {
    for (std::uint64_t column = 0; column < box.extent[1]; ++column)
      words.push_back(table.value_at(box.origin[0] + row, box.origin[1] + column));
  }
}

// Without a table, it is the root.
class FakeNode final : public Node {
 public:
  FakeNode(KnownFile file, const Content& content, const FakeTable* table)
      : file_(std::move(file)), content_(content), table_(table) {}

  const ArrayFacts* array() const override { return table_ != nullptr ? &table_->facts : nullptr; }
  std::uint64_t key() const override { return reinterpret_cast<std::uintptr_t>(table_); }
  KnownFile file() const override { return file_; }

  std::optional<Attribute> attribute(const std::string& name) override {
    if (table_ == nullptr || !table_->attributes.contains(name)) return std::nullopt;
    return table_->attributes.at(name);
  }
  std::vector<std::string> children() override {
    std::vector<std::string> names;
    names.reserve(content_.tables.size());
    for (const auto& [name, table] : content_.tables) names.push_back(name);
    return names;
  }
  std::span<const std::byte> read(const Box& box, Reading /*reading*/) override {
    read_.clear();
    append_box(*table_, box, read_);
    return std::as_bytes(std::span(read_));
  }
  std::optional<ChunkLocation> locate(const Coordinates& origin) override {
    const auto chunk = table_->chunks.find({origin[0], origin[1]});
    return chunk == table_->chunks.end() ? std::nullopt : std::optional(chunk->second);
  }
  std::uint64_t count_chunks() override { return table_->chunks.size(); }
  void read_stored(std::uint64_t address, std::span<std::byte> bytes) override {
    std::ranges::copy(std::as_bytes(std::span(content_.words)).subspan(address, bytes.size()),
                      bytes.begin());
  }

 private:
  KnownFile file_;
  const Content& content_;
  const FakeTable* table_;
  std::vector<std::int32_t> read_;
};

class FakeFile final : public File {
 public:
  FakeFile(KnownFile file, const Content& content) : file_(std::move(file)), content_(content) {}

  KnownFile known() const override { return file_; }
  std::unique_ptr<Node> find(const std::string& path) const override {
    if (path.empty()) return std::make_unique<FakeNode>(file_, content_, nullptr);
    if (!content_.tables.contains(path)) return nullptr;
    return std::make_unique<FakeNode>(file_, content_, &content_.tables.at(path));
  }
  std::vector<std::string> array_paths() const override { return find("")->children(); }

 private:
  KnownFile file_;
  const Content& content_;
};

class FakeFetcher final : public Fetcher {
 public:
  FakeFetcher(FakeFiles& store, KnownFiles files) : store_(store), files_(std::move(files)) {}

  void fetch(std::span<const Extent> extents, const Consume& consume) override {
    for (std::size_t index = 0; index < extents.size(); ++index) {
      const Extent& extent = store_.fetched.emplace_back(extents[index]);
      const Content& content = store_.contents.at(files_.at(extent.file).path);
      consume(index, std::as_bytes(std::span(content.words)).subspan(extent.offset, extent.bytes));
    }
  }

 private:
  FakeFiles& store_;
  KnownFiles files_;
};

}  // namespace

FakeTable& FakeFiles::add(const std::string& path, const std::string& name, const Shape& dims,
                          const Shape& chunk, std::int32_t first_value) {
  std::vector<std::int32_t>& words = contents[path].words;
  FakeTable& table = contents[path].tables[name] = {
      first_value, {.dims = dims, .element = number_type(DType::kInt32), .chunk = chunk}};
  if (chunk.empty()) {
    table.facts.address = 4 * words.size();
    append_box(table, {{0, 0}, {dims[0], dims[1]}}, words);
    return table;
  }
  table.facts.storage = Storage::kChunked;
  for (std::uint64_t column = 0; column < dims[1]; column += chunk[1]) {
    for (std::uint64_t row = 0; row < dims[0]; row += chunk[0]) {
      table.chunks[{row, column}] = {4 * words.size(), 4 * element_count(chunk)};
      append_box(table, {{row, column}, {chunk[0], chunk[1]}}, words);
    }
  }
  return table;
}

std::optional<FileStamp> FakeFiles::stamp(const std::string& path) {
  if (!contents.contains(path)) return std::nullopt;
  const Content& content = contents.at(path);
  return FileStamp{.bytes = 4 * content.words.size(),
                   .inode = reinterpret_cast<std::uintptr_t>(&content)};
}

std::vector<std::string> FakeFiles::list(const std::string& pattern) {
  std::vector<std::string> paths;
  for (const auto& [path, content] : contents) {
    if (fnmatch(pattern.c_str(), path.c_str(), 0) == 0) paths.insert(paths.begin(), path);
  }
  return paths;
}

std::unique_ptr<Fetcher> FakeFiles::fetcher(KnownFiles files, const Plan& /*plan*/) {
  return std::make_unique<FakeFetcher>(*this, std::move(files));
}

std::unique_ptr<File> FakeFiles::open(const std::string& path, const std::string& /*wanted*/) {
  if (!contents.contains(path)) throw DataError(path + ": there is no such file.");
  ++openings[path];
  return std::make_unique<FakeFile>(KnownFile{path, *stamp(path)}, contents.at(path));
}

}  // namespace stoker
