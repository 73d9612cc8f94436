// Whatever the catalog says of a field is hashed, unless it is named here as only a place in the
// catalog. The structs that are made of such places are taken apart whole, so that a new member
// fails to compile until it is hashed.
#include <algorithm>
#include <array>
#include <bit>

#include "common/plan/permutation.hpp"
#include "loader_worker/array/catalog.hpp"

namespace stoker {
namespace {

// Padding holds anything, so each byte that equality doesn't see is cleared.
template <typename Plain>
std::uint64_t hash_of_plain(const Plain& plain) {
  std::array<std::byte, sizeof plain> bytes;
  std::ranges::copy(std::as_bytes(std::span(&plain, 1)), bytes.begin());
  for (std::byte& byte : bytes) {
    const std::byte kept = std::exchange(byte, std::byte{});
    if (kept != std::byte{} && std::bit_cast<Plain>(bytes) != plain) byte = kept;
  }
  return hash_bytes(bytes);
}

template <typename Item>
std::uint64_t hash_of_items(std::span<Item> items, const std::function<void()>& step) {
  constexpr std::size_t kSliceItems = 1 << 18;
  std::uint64_t hash = items.size();
  if constexpr (std::has_unique_object_representations_v<Item>) {
    for (std::size_t at = 0; at < items.size(); at += kSliceItems, step()) {
      const auto slice = items.subspan(at, std::min(kSliceItems, items.size() - at));
      hash = derive_key({hash, hash_bytes(std::as_bytes(slice))});
    }
  } else {
    for (const Item& item : items) hash = derive_key({hash, hash_of_plain(item)});
  }
  return hash;
}

}  // namespace

std::uint64_t Catalog::hash_of_field(std::size_t field, std::span<const std::uint64_t> file_hashes,
                                     const std::function<void()>& step) const {
  const auto hash_of = [&](auto items, Stretch stretch) {
    return hash_of_items(within(items, stretch), step);
  };
  const auto& [sources, parts, starts, objects, listed] = all_.fields[field];
  std::uint64_t hash = derive_key({hash_of(all_.parts, parts), hash_of(all_.numbers, starts),
                                   hash_of(all_.numbers, objects), hash_of(all_.text, listed)});
  std::map<std::uint32_t, std::uint64_t> recipes;
  for (Source source : within(all_.sources, sources)) {
    step();
    const auto& [layout, runs, gaps, codes, picks, view, row_shape] = recipe_of(source);
    const auto [recipe, is_new] = recipes.try_emplace(source.recipe);
    if (is_new) {
      recipe->second =
          derive_key({hash_of_plain(layout), hash_of(all_.runs, runs), hash_of(all_.gaps, gaps),
                      hash_of(all_.codes, codes), hash_of(all_.picks, picks),
                      hash_of(all_.text, view), hash_of(all_.numbers, row_shape)});
    }
    const std::string name = name_of(source);
    hash = derive_key({hash, recipe->second, hash_bytes(std::as_bytes(std::span(name))),
                       file_hashes[source.named_file], file_hashes[source.data_file],
                       hash_of(file_hashes, {source.first_other_file, source.other_files})});
    source.name = source.recipe = source.named_file = source.data_file = 0;
    source.first_other_file = 0;
    source.builds_index = false;
    if (layout.route == Route::kChunked) source.start = 0;
    hash = derive_key({hash, hash_of_plain(source)});
  }
  return hash;
}

std::uint64_t Catalog::hash_of_parts(const std::function<void()>& step) const {
  const auto& [is_watched, starts, homes, dims] = header();
  std::uint64_t hash = 0;
  for (const Stretch stretch : {starts, homes, dims})
    hash = derive_key({hash, hash_of_items(within(all_.numbers, stretch), step)});
  return hash;
}

}  // namespace stoker
