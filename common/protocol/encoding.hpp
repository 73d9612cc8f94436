// Structs as bytes, between processes of one build. A struct lists its members in `serialize`.
#pragma once

#include <boost/interprocess/streams/bufferstream.hpp>
#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

#include <cereal/types/memory.hpp>
#include "common/shm/segment.hpp"

namespace stoker {

// Equal for equal values.
template <typename Value>
std::string encode(const Value& value) {
  std::ostringstream bytes;
  cereal::BinaryOutputArchive{bytes}(value);
  return std::move(bytes).str();
}

template <typename Value>
Value decode(std::string_view bytes) {
  boost::interprocess::ibufferstream stream(bytes.data(), bytes.size());
  Value value;
  cereal::BinaryInputArchive{stream}(value);
  return value;
}

template <typename Value>
void write_encoded(int segment, const Value& value) {
  const std::string bytes = encode(value);
  write_document(segment, {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
}

template <typename Value>
Value read_encoded(int segment) {
  const Mapping mapping(segment);
  const auto bytes = document_in(mapping);
  return decode<Value>({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace stoker
