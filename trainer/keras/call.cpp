#include "trainer/keras/call.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

namespace stoker::trainer {
namespace {

using ArgumentKind = Argument::Kind;

constexpr std::size_t kDeepestArgument = 16;

// False unless it is a number, or lists of numbers that make an array.
bool read_numbers(const Json& value, std::size_t axis, Argument& array) {
  if (value.is_array()) {
    if (array.numbers.empty() && axis == array.shape.size()) array.shape.push_back(value.size());
    return !value.empty() && axis < std::min(array.shape.size(), kDeepestArgument) &&
           value.size() == array.shape[axis] &&
           std::ranges::all_of(
               value, [&](const Json& item) { return read_numbers(item, axis + 1, array); });
  }
  if (axis != array.shape.size() || !(value.is_number() || value.is_boolean())) return false;
  array.numbers.push_back(value.is_boolean() ? value.get<bool>() : value.get<double>());
  if (value.is_number_float()) array.dtype = DType::kFloat32;
  if (value.is_number_integer() && array.dtype == DType::kBool) array.dtype = DType::kInt32;
  return true;
}

std::optional<Argument> numbers_in(const JsonValue& value) {
  Argument array{.kind = ArgumentKind::kNumbers, .dtype = DType::kBool};
  return read_numbers(value.json(), 0, array) ? std::optional(std::move(array)) : std::nullopt;
}

class ArgumentReader {
 public:
  ArgumentReader(Call& call, const ReferenceReader& read_reference)
      : call_(call), read_reference_(read_reference) {}

  Argument tensor(const JsonValue& reference) {
    call_.reads.push_back(read_reference_(reference));
    return {.kind = ArgumentKind::kTensor, .read = call_.reads.size() - 1};
  }

  Argument read(const JsonValue& value, std::size_t depth = 0) {
    if (depth > kDeepestArgument) value.refuse("less deeply nested");
    Argument argument = value.is_object() ? read_object(value, depth) : read_plain(value, depth);
    if (argument.kind != ArgumentKind::kList && argument.kind != ArgumentKind::kMap &&
        argument.json.empty()) {
      argument.json = dump_json(value.json());
    }
    return argument;
  }

 private:
  Argument read_plain(const JsonValue& value, std::size_t depth) {
    if (value.json().is_null()) return {};
    if (auto array = numbers_in(value)) return std::move(*array);
    if (!value.is_list()) value.refuse("a tensor, a number, an array or a slice");
    Argument list{ArgumentKind::kList};
    for (const JsonValue& item : value.items()) list.items.push_back(read(item, depth + 1));
    return list;
  }

  Argument read_object(const JsonValue& value, std::size_t depth) {
    const auto config = value.find("config");
    if (config && config->find("keras_history")) return tensor(config->at("keras_history"));
    const auto class_name = value.find("class_name");
    if (!class_name || !config) {
      Argument map{ArgumentKind::kMap};
      std::map<std::string, JsonValue> sorted;
      for (const auto& member : value.members()) sorted.insert(member);
      for (const auto& [key, item] : sorted)
        map.items.emplace_back(read(item, depth + 1)).name = key;
      return map;
    }
    if (class_name->is_text("__ellipsis__")) return {ArgumentKind::kEllipsis};
    if (class_name->is_text("__tuple__")) return read(config->at("value"), depth + 1);
    if (class_name->is_text("__slice__")) {
      Argument slice{ArgumentKind::kSlice};
      for (const char* key : {"start", "stop", "step"}) {
        const auto bound = config->find(key);
        if (bound) bound->number();
        slice.items.push_back(bound ? read(*bound, depth + 1) : Argument{});
      }
      return slice;
    }
    if (!class_name->is_text("__numpy__") && !class_name->is_text("__tensor__")) {
      value.refuse("a tensor, a number, an array or a slice");
    }
    auto array = numbers_in(config->at("value"));
    if (!array) config->at("value").refuse("an array of numbers");
    array->dtype = dtype_named(config->at("dtype").text()).value_or(DType::kFloat32);
    return std::move(*array);
  }

  Call& call_;
  const ReferenceReader& read_reference_;
};

// By hand, a list of tensors may be written without its brackets, and one tensor with them.
void join_inputs(std::vector<Argument>& arguments, bool takes_list) {
  Argument list{ArgumentKind::kList};
  for (Argument& argument : arguments) {
    if (argument.kind != ArgumentKind::kList) list.items.push_back(argument);
    if (argument.kind == ArgumentKind::kList) {
      std::ranges::move(argument.items, std::back_inserter(list.items));
    }
  }
  const bool is_one = list.items.size() == 1 && list.items[0].kind == ArgumentKind::kTensor;
  arguments = {list.items.size() == 1 && (!takes_list || !is_one) ? list.items[0] : list};
}

Json argument_json(const Argument& argument,
                   const std::function<Json(const Argument&)>& tensor_json) {
  if (argument.kind == ArgumentKind::kTensor) return tensor_json(argument);
  if (!argument.json.empty()) return Json::parse(argument.json);
  const bool is_map = argument.kind == ArgumentKind::kMap;
  Json json = is_map ? Json::object() : Json::array();
  for (const Argument& item : argument.items) {
    is_map ? add_new_member(json, item.name, argument_json(item, tensor_json))
           : json.push_back(argument_json(item, tensor_json));
  }
  return json;
}

}  // namespace

bool Argument::is_none() const {
  return kind == Kind::kNone ||
         (kind == Kind::kList && std::ranges::all_of(items, &Argument::is_none));
}

bool Argument::is_only_tensors() const {
  return kind == Kind::kTensor || ((kind == Kind::kList || kind == Kind::kMap) &&
                                   std::ranges::all_of(items, &Argument::is_only_tensors));
}

Call Call::of_one_tensor(ResultId read) {
  return {{read}, {Argument{ArgumentKind::kTensor}}};
}

const Argument* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found == arguments.end() || found->is_none() ? nullptr : &*found;
}

// Keras writes {"args": [...], "kwargs": {...}}, and also reads a bare list of references, which is
// easier to write by hand.
Call parse_call(const JsonValue& node, KerasOptions& keywords, const Signature& signature,
                const ReferenceReader& read_reference) {
  Call call{.json_bytes = dump_json(node.json()).size()};
  ArgumentReader reader(call, read_reference);
  if (!node.is_list()) node.allow_keys({"args", "kwargs"});
  for (const JsonValue& item : (node.is_list() ? node : node.at("args")).items()) {
    call.arguments.push_back(node.is_list() ? reader.tensor(item) : reader.read(item));
  }
  if (!call.arguments.empty() && (signature.takes_only_it || signature.takes_list)) {
    join_inputs(call.arguments, signature.takes_list);
  }
  const std::size_t positional = call.arguments.size();
  if (positional > signature.parameters.size()) node.refuse("a call with fewer arguments");
  for (std::size_t i = 0; i < positional; ++i) call.arguments[i].name = signature.parameters[i];

  std::vector<std::string> rest(
      signature.parameters.begin() + static_cast<std::ptrdiff_t>(positional),
      signature.parameters.end());
  std::ranges::sort(rest);
  for (const std::string& name : rest) {
    const auto given = keywords.find(name);
    Argument argument = given ? reader.read(*given) : Argument{};
    if (argument.is_none()) continue;
    argument.name = name;
    argument.is_keyword = true;
    call.arguments.push_back(std::move(argument));
  }
  if (call.reads.empty() || call.find(signature.parameters.front()) == nullptr) {
    node.refuse("a call with at least one input");
  }
  return call;
}

Json call_json(const Call& call, const std::function<Json(const Argument&)>& tensor_json) {
  Json json{{"args", Json::array()}, {"kwargs", Json::object()}};
  for (const Argument& argument : call.arguments) {
    Json value = argument_json(argument, tensor_json);
    argument.is_keyword ? add_new_member(json["kwargs"], argument.name, std::move(value))
                        : json["args"].push_back(std::move(value));
  }
  if (call.is_pinned) json["kwargs"]["training"] = false;
  return json;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    words.emplace_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

}  // namespace stoker::trainer
