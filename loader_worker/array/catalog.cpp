#include "loader_worker/array/catalog.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/protocol/encoding.hpp"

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

template <typename Item>
Stretch append(std::vector<Item>& all, const auto& items) {
  all.insert(all.end(), items.begin(), items.end());
  return {all.size() - items.size(), items.size()};
}

}  // namespace

Catalog::Catalog(int segment) : mapping_(segment) {
  std::byte* cursor = mapping_.bytes().data();
  require(cursor != nullptr, "the survey comes before any reading");
  all_.for_each([&](auto& items) { take_array(cursor, items); });
}

void Catalog::set_provenance(int segment, std::string_view provenance) {
  const Catalog before(segment);
  const std::uint64_t start = std::as_bytes(before.all_.provenance).data() -
                              before.mapping_.bytes().data() - array_bytes<char>(0);
  grow_segment(segment, start + array_bytes<char>(provenance.size()));
  const Mapping mapping(segment);
  std::byte* cursor = mapping.bytes().data() + start;
  put_array(cursor, std::vector(provenance.begin(), provenance.end()));
}

KnownFiles Catalog::files() const {
  return {static_cast<std::uint32_t>(all_.files.size()),
          [this](std::uint32_t number) { return file(number); }};
}

KnownFile Catalog::file(std::uint32_t number) const {
  return {&all_.text[all_.files[number].path], all_.files[number].stamp};
}

ElementRecipe Catalog::elements_of(const Source& source) const {
  const CatalogRecipe& recipe = recipe_of(source);
  return {recipe.layout.element, within(all_.runs, recipe.runs), within(all_.gaps, recipe.gaps),
          within(all_.codes, recipe.codes)};
}

View Catalog::view_of(const Source& source) const {
  const std::span<const char> bytes = within(all_.text, recipe_of(source).view);
  return decode<View>({bytes.data(), bytes.size()});
}

std::string Catalog::describe(const Source& source) const {
  return fmt::format("{}: \"{}\"", file(source.named_file).path, name_of(source));
}

std::uint32_t CatalogWriter::add_file(const KnownFile& file) {
  all_.files.push_back({add_text(file.path), file.stamp});
  return all_.files.size() - 1;
}

std::uint32_t CatalogWriter::number_of(const KnownFile& file) {
  const auto [known, is_new] = file_numbers_.try_emplace(file.path, all_.files.size());
  if (is_new) {
    add_file(file);
    file_bytes_ += file.stamp.bytes;
  }
  if (!has_same_content(all_.files[known->second].stamp, file.stamp, false))
    throw_file_changed(file.path);
  return known->second;
}

std::uint32_t CatalogWriter::number_of(const Recipe& recipe) {
  const auto [known, is_new] = recipe_numbers_.try_emplace(recipe, all_.recipes.size());
  if (is_new) {
    all_.recipes.push_back(
        {recipe.layout, append(all_.runs, recipe.runs), append(all_.gaps, recipe.gaps),
         append(all_.codes, recipe.codes), append(all_.picks, recipe.picks),
         append(all_.text, encode(recipe.view)), append(all_.numbers, recipe.row_shape)});
  }
  return known->second;
}

void CatalogWriter::begin_field() {
  all_.fields.push_back({{all_.sources.size()}, {all_.parts.size()}});
}

void CatalogWriter::add_part(const ArrayRows& part) {
  all_.parts.push_back(part);
  ++all_.fields.back().parts.count;
}

void CatalogWriter::add_source(Source source, const std::string& name) {
  source.name = add_text(name);
  source.first_row = all_.fields.back().sources.count++ == 0 ? 0 : all_.sources.back().end_row();
  all_.sources.push_back(source);
}

void CatalogWriter::set_lists(std::span<const std::uint64_t> starts,
                              std::span<const std::uint64_t> objects) {
  all_.fields.back().starts = append(all_.numbers, starts);
  all_.fields.back().objects = append(all_.numbers, objects);
}

void CatalogWriter::set_listed_rows(std::string_view bytes) {
  all_.fields.back().listed = append(all_.text, bytes);
}

void CatalogWriter::set_parts(const PartList& parts) {
  CatalogHeader& header = all_.header.front();
  header.part_starts = append(all_.numbers, parts.starts);
  header.part_homes = append(all_.numbers, parts.homes);
  header.part_dims = append(all_.numbers, parts.dims);
}

std::uint64_t CatalogWriter::add_text(const std::string& text) {
  return append(all_.text, std::span(text.c_str(), text.size() + 1)).first;
}

std::uint64_t CatalogWriter::write(int segment) {
  std::uint64_t bytes = 0;
  all_.for_each([&]<typename Item>(const std::vector<Item>& items) {
    bytes += array_bytes<Item>(items.size());
  });
  grow_segment(segment, bytes);
  const Mapping mapping(segment);
  std::byte* cursor = mapping.bytes().data();
  all_.for_each([&](const auto& items) { put_array(cursor, items); });
  return bytes;
}

}  // namespace stoker
