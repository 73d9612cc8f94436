// Where each field's rows are. The surveying worker writes it once, as flat arrays in shared
// memory, so a replacement worker starts at once however many files there are.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/plan/survey.hpp"
#include "common/shm/segment.hpp"
#include "loader_worker/array/layout.hpp"
#include "loader_worker/store/data_file.hpp"

namespace stoker {

struct CatalogFile {
  std::uint64_t path = 0;  // in the text
  FileStamp stamp;
};

// One dataset's part of a field.
struct Source {
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::uint64_t name = 0;   // in the text
  std::uint64_t start = 0;  // the address if contiguous, the first entry of the index if chunked
  std::uint32_t recipe = 0;
  std::uint32_t named_file = 0;  // the one in which `name` is looked up
  std::uint32_t data_file = 0;   // another, behind an external link
  // Files that libhdf5 also reads for it: a virtual dataset's sources, or external storage.
  std::uint32_t first_other_file = 0;
  std::uint32_t other_files = 0;
  // Set by the check of the index, before any row is read, if libhdf5 disagrees with it.
  bool is_distrusted = false;

  std::uint64_t end_row() const { return first_row + rows; }
};

// Where a chunk is. All zeros if it was never written.
#pragma pack(push, 4)
struct ChunkEntry {
  std::uint64_t address : 56;
  std::uint64_t skipped_filters : 8;
  std::uint32_t bytes;
};
#pragma pack(pop)
static_assert(sizeof(ChunkEntry) == kIndexBytesPerChunk);

// All that it takes to read a dataset's bytes. Many datasets share one.
struct Recipe {
  Layout layout;
  std::vector<ValueRun> runs;
  std::string memory_type;

  auto operator<=>(const Recipe&) const = default;
};

struct CatalogRecipe {
  Layout layout;
  std::uint64_t first_run = 0;
  std::uint64_t runs = 0;
  std::uint64_t memory_type = 0;  // in the text
  std::uint64_t memory_type_bytes = 0;
};

class Catalog {
 public:
  explicit Catalog(int segment);

  // What the catalog was made from, as the disk cache's keys say it. Set once, by its writer.
  static void set_provenance(int segment, std::string_view provenance);
  std::string_view provenance() const { return {provenance_.data(), provenance_.size()}; }

  std::span<const CatalogFile> files() const { return files_; }
  std::span<Source> sources() const { return sources_; }
  // In the order of their rows. None is empty.
  std::span<Source> sources_of(std::size_t field) const;
  const Layout& layout_of(const Source& source) const { return recipes_[source.recipe].layout; }
  std::span<const ValueRun> runs_of(const Source& source) const;
  std::span<const char> memory_type_of(const Source& source) const;

  std::string path(std::uint32_t file) const { return &text_[files_[file].path]; }
  std::string name_of(const Source& source) const { return &text_[source.name]; }
  // Such as `train.h5: "x"`.
  std::string describe(const Source& source) const;

 private:
  Mapping mapping_;
  std::span<CatalogFile> files_;
  std::span<CatalogRecipe> recipes_;
  std::span<ValueRun> runs_;
  std::span<Source> sources_;
  std::span<std::uint64_t> field_starts_;
  std::span<char> text_;
  std::span<char> provenance_;
};

class CatalogWriter {
 public:
  explicit CatalogWriter(std::size_t fields) : sources_(fields) {}

  std::uint32_t add_file(const std::string& path, FileStamp stamp);
  // Adds it the first time.
  std::uint32_t number_of(const DataFile& file);
  std::uint64_t file_bytes() const { return file_bytes_; }
  std::uint32_t file_count() const { return files_.size(); }
  void add_source(std::size_t field, Source source, const std::string& name, const Recipe& recipe);

  // Returns the catalog's size.
  std::uint64_t write(int segment) const;

 private:
  std::uint64_t add_text(const std::string& text);

  std::vector<CatalogFile> files_;
  std::map<std::string, std::uint32_t> file_numbers_;
  std::uint64_t file_bytes_ = 0;
  std::map<Recipe, std::uint32_t> recipe_numbers_;
  std::vector<CatalogRecipe> recipes_;
  std::vector<ValueRun> runs_;
  std::vector<std::vector<Source>> sources_;
  std::vector<char> text_;
};

}  // namespace stoker
