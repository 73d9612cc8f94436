#include "loader_worker/format/hdf5/tree_nodes.hpp"

#include <cstring>
#include <string_view>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

constexpr std::size_t kAddressBytes = 8;
constexpr std::size_t kMostChildren = 64;

template <typename Number>
Number number_in_node(std::span<const std::byte> node, std::size_t place) {
  Number number{};
  std::memcpy(&number, node.data() + place, sizeof number);
  return number;
}

// A header, and then keys and children in turn, with room for the usual number of them.
std::vector<Extent> children_in_b_tree(std::span<const std::byte> node) {
  constexpr std::size_t kHeaderBytes = 24;
  constexpr std::uint64_t kSymbolNodeBytes = 328;
  const bool is_of_chunks = node[4] == std::byte{1};
  const bool is_leaf = node[5] == std::byte{0};
  const std::size_t room = is_of_chunks ? 64 : 32;
  if ((is_of_chunks && is_leaf) || node.size() < kHeaderBytes + room * kAddressBytes) return {};
  const std::size_t key_bytes = (node.size() - kHeaderBytes - room * kAddressBytes) / (room + 1);
  std::vector<Extent> children;
  for (std::size_t child = std::min<std::size_t>(number_in_node<std::uint16_t>(node, 6), room);
       child-- > 0;) {
    const std::size_t place = kHeaderBytes + key_bytes + child * (key_bytes + kAddressBytes);
    children.push_back(
        {0, number_in_node<std::uint64_t>(node, place), is_leaf ? kSymbolNodeBytes : node.size()});
  }
  return children;
}

// Its addresses come last, before a checksum. Those that aren't set have all bits on.
std::vector<Extent> children_in_array(std::span<const std::byte> node, std::size_t header_bytes) {
  constexpr std::size_t kChecksumBytes = 4;
  constexpr std::uint64_t kUsualBlockBytes = 16 * kKiB;
  std::vector<Extent> children;
  for (std::size_t end = node.size() - kChecksumBytes; end >= header_bytes + kAddressBytes;
       end -= kAddressBytes) {
    const auto address = number_in_node<std::uint64_t>(node, end - kAddressBytes);
    if (address != ~std::uint64_t{0}) children.push_back({0, address, kUsualBlockBytes});
  }
  if (children.size() > kMostChildren)
    children.erase(children.begin(), children.end() - kMostChildren);
  return children;
}

}  // namespace

std::vector<Extent> children_of_tree_node(std::span<const std::byte> node) {
  // A signature, two bytes, its array's address, and its place in that or four chunks of its own.
  constexpr std::size_t kSuperBlockHeaderBytes = 18;
  constexpr std::size_t kIndexBlockHeaderBytes = 14 + 4 * kAddressBytes;
  if (node.size() < kSuperBlockHeaderBytes) return {};
  const std::string_view signature(reinterpret_cast<const char*>(node.data()), 4);
  if (signature == "TREE") return children_in_b_tree(node);
  if (signature == "EASB") return children_in_array(node, kSuperBlockHeaderBytes);
  if (signature == "EAIB") return children_in_array(node, kIndexBlockHeaderBytes);
  return {};
}

}  // namespace stoker
