#include "loader_worker/array/catalog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

// An array is its length, then its items, padded to eight bytes.
template <typename Item>
std::uint64_t array_bytes(std::uint64_t count) {
  static_assert(std::is_trivially_copyable_v<Item> && alignof(Item) <= 8);
  return sizeof count + round_up(count * sizeof(Item), 8);
}

template <typename Item>
void put_array(std::byte*& cursor, const std::vector<Item>& items) {
  const std::uint64_t count = items.size();
  std::memcpy(cursor, &count, sizeof count);
  std::ranges::copy(std::as_bytes(std::span(items)), cursor + sizeof count);
  cursor += array_bytes<Item>(count);
}

template <typename Item>
void take_array(std::byte*& cursor, std::span<Item>& items) {
  std::uint64_t count = 0;
  std::memcpy(&count, cursor, sizeof count);
  items = {reinterpret_cast<Item*>(cursor + sizeof count), count};
  cursor += array_bytes<Item>(count);
}

}  // namespace

Catalog::Catalog(int segment) : mapping_(segment) {
  std::byte* cursor = mapping_.bytes().data();
  require(cursor != nullptr, "the survey comes before any reading");
  take_array(cursor, files_);
  take_array(cursor, recipes_);
  take_array(cursor, runs_);
  take_array(cursor, sources_);
  take_array(cursor, field_starts_);
  take_array(cursor, text_);
  take_array(cursor, provenance_);
}

void Catalog::set_provenance(int segment, std::string_view provenance) {
  const Catalog before(segment);
  const std::uint64_t start = std::as_bytes(before.provenance_).data() -
                              before.mapping_.bytes().data() - array_bytes<char>(0);
  grow_segment(segment, start + array_bytes<char>(provenance.size()));
  const Mapping mapping(segment);
  std::byte* cursor = mapping.bytes().data() + start;
  put_array(cursor, std::vector(provenance.begin(), provenance.end()));
}

std::span<Source> Catalog::sources_of(std::size_t field) const {
  return sources_.subspan(field_starts_[field], field_starts_[field + 1] - field_starts_[field]);
}

std::span<const ValueRun> Catalog::runs_of(const Source& source) const {
  return runs_.subspan(recipes_[source.recipe].first_run, recipes_[source.recipe].runs);
}

std::span<const char> Catalog::memory_type_of(const Source& source) const {
  return text_.subspan(recipes_[source.recipe].memory_type,
                       recipes_[source.recipe].memory_type_bytes);
}

std::string Catalog::describe(const Source& source) const {
  return fmt::format("{}: \"{}\"", path(source.named_file), name_of(source));
}

std::uint32_t CatalogWriter::add_file(const std::string& path, FileStamp stamp) {
  files_.push_back({add_text(path), stamp});
  return files_.size() - 1;
}

std::uint32_t CatalogWriter::number_of(const DataFile& file) {
  const auto [known, is_new] = file_numbers_.try_emplace(file.path(), files_.size());
  if (is_new) {
    add_file(file.path(), file.stamp());
    file_bytes_ += file.stamp().bytes;
  }
  return known->second;
}

void CatalogWriter::add_source(std::size_t field, Source source, const std::string& name,
                               const Recipe& recipe) {
  const auto [known, is_new] = recipe_numbers_.try_emplace(recipe, recipes_.size());
  if (is_new) {
    recipes_.push_back({recipe.layout, runs_.size(), recipe.runs.size(),
                        add_text(recipe.memory_type), recipe.memory_type.size()});
    runs_.insert(runs_.end(), recipe.runs.begin(), recipe.runs.end());
  }
  source.recipe = known->second;
  source.name = add_text(name);
  source.first_row = sources_[field].empty() ? 0 : sources_[field].back().end_row();
  sources_[field].push_back(source);
}

std::uint64_t CatalogWriter::add_text(const std::string& text) {
  const std::uint64_t start = text_.size();
  text_.insert(text_.end(), text.c_str(), text.c_str() + text.size() + 1);
  return start;
}

std::uint64_t CatalogWriter::write(int segment) const {
  std::vector<Source> sources;
  std::vector<std::uint64_t> field_starts{0};
  for (const std::vector<Source>& of_field : sources_) {
    sources.insert(sources.end(), of_field.begin(), of_field.end());
    field_starts.push_back(sources.size());
  }
  const std::uint64_t bytes =
      array_bytes<CatalogFile>(files_.size()) + array_bytes<CatalogRecipe>(recipes_.size()) +
      array_bytes<ValueRun>(runs_.size()) + array_bytes<Source>(sources.size()) +
      array_bytes<std::uint64_t>(field_starts.size()) + array_bytes<char>(text_.size()) +
      array_bytes<char>(0);
  grow_segment(segment, bytes);
  const Mapping mapping(segment);
  std::byte* cursor = mapping.bytes().data();
  put_array(cursor, files_);
  put_array(cursor, recipes_);
  put_array(cursor, runs_);
  put_array(cursor, sources);
  put_array(cursor, field_starts);
  put_array(cursor, text_);
  put_array(cursor, std::vector<char>());
  return bytes;
}

}  // namespace stoker
