// One call of a layer or an operation in a Functional model, as Keras's JSON gives it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "common/spec/dtype.hpp"
#include "trainer/keras/options.hpp"

namespace stoker::trainer {

// One call of one of a model's layers.
struct CallId {
  std::size_t layer;
  std::size_t call;

  auto operator<=>(const CallId&) const = default;
};

// One of the tensors that a call gives.
struct ResultId {
  std::size_t layer;
  std::size_t call;
  std::size_t output = 0;

  CallId source() const { return {layer, call}; }
};

struct Argument {
  enum class Kind : std::uint8_t { kNone, kTensor, kNumbers, kList, kMap, kSlice, kEllipsis };

  Kind kind = Kind::kNone;
  std::string name;  // of its parameter, or its key in a map
  bool is_keyword = false;
  std::string json;  // as it was saved, unless it is a list or a map

  std::size_t read = 0;         // a tensor's place among its call's reads
  std::vector<Argument> items;  // a map's are sorted; a slice's are its start, stop and step

  // A number, an array, or a list of nothing but numbers.
  Shape shape;
  std::vector<double> numbers;
  DType dtype = DType::kFloat32;

  bool is_none() const;  // as a list of nothing but None is
  bool is_only_tensors() const;
};

struct Call {
  std::vector<ResultId> reads;  // in the order in which Keras flattens them
  std::vector<Argument> arguments;
  bool is_pinned = false;  // by training=False, where that changes anything
  std::size_t json_bytes = 0;

  // The call of a layer in a Sequential model or in a wrapper.
  static Call of_one_tensor(ResultId read);

  // Null if it is left out or None.
  const Argument* find(std::string_view name) const;
};

// What a class's `call` takes.
struct Signature {
  std::vector<std::string> parameters;
  bool takes_list;     // as its first
  bool takes_only_it;  // by position, so that further tensors join the first
};

using ReferenceReader = std::function<ResultId(const JsonValue&)>;

// `node` is an item of "inbound_nodes". Of its `keywords`, this reads those that are parameters.
Call parse_call(const JsonValue& node, KerasOptions& keywords, const Signature& signature,
                const ReferenceReader& read_reference);

// The reverse. `tensor_json` gives the JSON of each argument that is a tensor.
Json call_json(const Call& call, const std::function<Json(const Argument&)>& tensor_json);

std::vector<std::string> words_of(std::string_view text);

}  // namespace stoker::trainer
