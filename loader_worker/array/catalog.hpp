// Where each field's rows are. A surveying worker writes it once, as flat arrays in shared memory,
// so a replacement worker starts at once however many files there are.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/plan/parts.hpp"
#include "common/plan/survey.hpp"
#include "common/search.hpp"
#include "common/shm/segment.hpp"
#include "loader_worker/array/recipe.hpp"
#include "loader_worker/store/stamp.hpp"

namespace stoker {

// Rows of one array, within a field; a virtual array may be several. Of a field with offsets or
// sparse rows, they are the flat array's.
struct Source {
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::uint64_t skipped_rows = 0;  // of the array, before these
  std::uint64_t stored_rows = 0;   // all the array's
  std::uint64_t name = 0;          // in the text
  std::uint64_t start = 0;  // the address if contiguous, the first entry of the index if chunked
  std::uint64_t first_value = 0;  // if the rows differ by array
  std::uint32_t recipe = 0;
  std::uint32_t named_file = 0;  // the one in which `name` is looked up
  std::uint32_t data_file = 0;   // another, behind an external link
  // Files that libhdf5 also reads for it: a virtual dataset's sources, or external storage.
  std::uint32_t first_other_file = 0;
  std::uint32_t other_files = 0;
  bool has_stream_rows = true;  // else its rows are counted in another way
  bool builds_index = false;    // sources of one array share its entries
  // Set by the check of the index, before any row is read, if libhdf5 disagrees with it.
  bool is_distrusted = false;

  bool operator==(const Source&) const = default;
  std::uint64_t end_row() const { return first_row + rows; }
  std::uint64_t stored_row(std::uint64_t row) const { return row - first_row + skipped_rows; }
  std::uint64_t field_row(std::uint64_t stored) const { return stored - skipped_rows + first_row; }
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

// A heap object's place is its collection's address, and then so many bits for its number.
inline constexpr unsigned kObjectNumberBits = 16;

// Neighbouring items of one of the catalog's arrays.
struct Stretch {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

struct CatalogFile {
  std::uint64_t path = 0;  // in the text
  FileStamp stamp;
};

struct CatalogRecipe {
  Layout layout;
  Stretch runs, gaps, codes, picks, view, row_shape;
};

struct CatalogField {
  Stretch sources, parts;
  Stretch starts;   // numbers: the entries before each row of a list, and then all
  Stretch objects;  // numbers: where in the heap each row is
  Stretch listed;   // text: the rows themselves
};

struct CatalogHeader {
  bool is_watched = false;  // see watch_for_writes
  Stretch part_starts, part_homes, part_dims;
};

template <template <typename> typename Array>
struct CatalogArrays {
  Array<CatalogHeader> header;
  Array<CatalogFile> files;
  Array<CatalogRecipe> recipes;
  Array<ValueRun> runs;
  Array<StoredValue> gaps;
  Array<Code> codes;
  Array<Pick> picks;
  Array<CatalogField> fields;
  Array<Source> sources;
  Array<ArrayRows> parts;
  Array<std::uint64_t> numbers;
  Array<char> text;
  Array<char> provenance;

  void for_each(const auto& visit) {
    [&](auto&... arrays) { (visit(arrays), ...); }(header, files, recipes, runs, gaps, codes, picks,
                                                   fields, sources, parts, numbers, text,
                                                   provenance);
  }
};

class Catalog {
 public:
  explicit Catalog(int segment);

  // What the catalog was made from, as the disk cache's keys say it. Set once, by its writer.
  static void set_provenance(int segment, std::string_view provenance);
  std::string_view provenance() const { return {all_.provenance.data(), all_.provenance.size()}; }
  CatalogHeader& header() const { return all_.header.front(); }

  // They last as long as the catalog.
  KnownFiles files() const;
  KnownFile file(std::uint32_t number) const;
  std::span<Source> sources() const { return all_.sources; }
  // In the order of their rows. None is empty.
  std::span<Source> sources_of(std::size_t field) const {
    return within(all_.sources, all_.fields[field].sources);
  }
  std::span<const ArrayRows> parts_of(std::size_t field) const {
    return within(all_.parts, all_.fields[field].parts);
  }

  // The one that has that row of the field's own.
  const Source& source_at(std::size_t field, std::uint64_t row) const {
    const std::span<Source> all = sources_of(field);
    return *last_up_to<Source>(all, &Source::first_row, row);
  }
  std::span<const std::uint64_t> starts_of(std::size_t field) const {
    return within(all_.numbers, all_.fields[field].starts);
  }
  std::span<const std::uint64_t> objects_of(std::size_t field) const {
    return within(all_.numbers, all_.fields[field].objects);
  }
  const std::byte* listed_rows_of(std::size_t field) const {
    return std::as_bytes(within(all_.text, all_.fields[field].listed)).data();
  }
  Parts parts(const std::optional<Patch>& patch) const {
    return {within(all_.numbers, header().part_starts), within(all_.numbers, header().part_homes),
            within(all_.numbers, header().part_dims), patch};
  }

  std::span<const std::uint64_t> row_shape_of(const Source& source) const {
    return within(all_.numbers, recipe_of(source).row_shape);
  }
  const Layout& layout_of(const Source& source) const { return recipe_of(source).layout; }
  ElementRecipe elements_of(const Source& source) const;
  std::span<const Pick> picks_of(const Source& source) const {
    return within(all_.picks, recipe_of(source).picks);
  }
  View view_of(const Source& source) const;
  std::string name_of(const Source& source) const { return &all_.text[source.name]; }
  // Equal for equal contents, whatever else the catalog has. `step` is called now and then.
  std::uint64_t hash_of_field(std::size_t field, std::span<const std::uint64_t> file_hashes,
                              const std::function<void()>& step) const;
  std::uint64_t hash_of_parts(const std::function<void()>& step) const;
  std::size_t field_count() const { return all_.fields.size(); }
  // Such as `train.h5: "x"`.
  std::string describe(const Source& source) const;

 private:
  template <typename Item>
  using Span = std::span<Item>;

  template <typename Item>
  static std::span<Item> within(std::span<Item> items, Stretch stretch) {
    return items.subspan(stretch.first, stretch.count);
  }
  const CatalogRecipe& recipe_of(const Source& source) const { return all_.recipes[source.recipe]; }

  Mapping mapping_;
  CatalogArrays<Span> all_;
};

class CatalogWriter {
 public:
  CatalogWriter() { all_.header.resize(1); }

  std::uint32_t add_file(const KnownFile& file);
  // Adds it the first time. Throws if it has changed since.
  std::uint32_t number_of(const KnownFile& file);
  std::uint64_t file_bytes() const { return file_bytes_; }
  std::uint32_t file_count() const { return all_.files.size(); }
  std::uint32_t number_of(const Recipe& recipe);

  // Parts and sources are then added to that field, in the order of their rows.
  void begin_field();
  void add_part(const ArrayRows& part);
  void add_source(Source source, const std::string& name);
  void set_lists(std::span<const std::uint64_t> starts, std::span<const std::uint64_t> objects);
  void set_listed_rows(std::string_view bytes);

  void set_parts(const PartList& parts);

  // Returns the catalog's size.
  std::uint64_t write(int segment);

 private:
  template <typename Item>
  using Vector = std::vector<Item>;

  std::uint64_t add_text(const std::string& text);

  CatalogArrays<Vector> all_;
  std::unordered_map<std::string, std::uint32_t> file_numbers_;
  std::uint64_t file_bytes_ = 0;
  std::map<Recipe, std::uint32_t> recipe_numbers_;
};

}  // namespace stoker
