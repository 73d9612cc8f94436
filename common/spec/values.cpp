#include "common/spec/values.hpp"

#include <fmt/format.h>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include "common/error.hpp"
#include "common/spec/json_reader.hpp"
#include "common/spec/special_numbers.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// As JSON, each takes about 200 bytes while a stream opens.
constexpr std::uint64_t kMostValues = 10'000'000;

class ValuesParser {
 public:
  explicit ValuesParser(const JsonValue& key) : key_(key) {}

  Values parse() {
    Values values{{key_.json().size()}};
    for (const Json* item = &key_.json().front(); item->is_array(); item = &item->front()) {
      values.shape.push_back(item->size());
      if (item->empty()) break;
    }
    if (element_count(values.shape) > kMostValues)
      refuse(R"(has over 10,000,000 values. Save them with np.save, and give {"files": PATH}.)");
    for (const Json& item : key_.json()) flatten(item, std::span(values.shape).subspan(1));
    if (std::ranges::any_of(items_, is_name)) {
      for (const Json* item : items_) values.texts.push_back(text_of(*item));
      return values;
    }
    values.dtype = narrowest_dtype();
    for (const Json* item : items_) append(*item, values);
    return values;
  }

 private:
  static bool is_name(const Json* item) {
    return item->is_string() && !item->get_ref<const std::string&>().empty();
  }

  [[noreturn]] void refuse(const char* cause) const {
    throw SpecError(fmt::format(R"("{}" {})", key_.path(), cause));
  }

  void flatten(const Json& item, std::span<const std::uint64_t> shape) {
    if (item.is_object() && !special_number_in(item))
      refuse("holds an object. Give numbers, text or lists of them.");
    if (item.is_array() == shape.empty() || (item.is_array() && item.size() != shape.front()))
      refuse("holds lists of differing shapes. Pad them, or store them in a file.");
    if (shape.empty()) return items_.push_back(&item);
    for (const Json& inner : item) flatten(inner, shape.subspan(1));
  }

  std::string text_of(const Json& item) const {
    if (!item.is_string() && !item.is_null()) refuse("holds both text and numbers. Give one kind.");
    return item.is_null() ? "" : item.get<std::string>();
  }

  DType narrowest_dtype() const {
    const auto all = [&](auto holds) { return std::ranges::all_of(items_, holds); };
    if (all([](const Json* item) { return item->is_boolean(); })) return DType::kBool;
    if (all([](const Json* item) {
          return item->is_number_unsigned() ? item->get<std::int64_t>() >= 0
                                            : item->is_number_integer() || item->is_boolean();
        })) {
      return DType::kInt64;
    }
    return all([](const Json* item) { return item->is_number_unsigned(); }) ? DType::kUInt64
                                                                            : DType::kFloat64;
  }

  static void append(const Json& item, Values& values) {
    const auto add = [&](auto number) {
      values.numbers.append(reinterpret_cast<const char*>(&number), sizeof number);
    };
    if (values.dtype == DType::kBool) return add(item.get<bool>());
    if (values.dtype != DType::kFloat64)
      return add(item.is_boolean() ? std::int64_t{item.get<bool>()} : item.get<std::int64_t>());
    if (item.is_boolean()) return add(item.get<bool>() ? 1.0 : 0.0);
    if (item.is_object()) return add(*special_number_in(item));
    add(item.is_number() ? item.get<double>() : double{NAN});
  }

  const JsonValue& key_;
  std::vector<const Json*> items_;
};

Json single_value_json(const Values& values, std::size_t index) {
  if (!values.texts.empty()) return values.texts[index];
  const auto as = [&](auto number) {
    std::memcpy(&number, &values.numbers[index * sizeof number], sizeof number);
    return Json(number);
  };
  switch (values.dtype) {
    case DType::kBool: return as(false);
    case DType::kInt64: return as(std::int64_t{});
    case DType::kUInt64: return as(std::uint64_t{});
    default: break;
  }
  const double real = as(0.0).get<double>();
  return std::isnan(real) ? Json() : number_json(real);
}

Json nested_json(const Values& values, std::span<const std::uint64_t> shape, std::size_t& next) {
  if (shape.empty()) return single_value_json(values, next++);
  Json::array_t list(shape.front());
  for (Json& item : list) item = nested_json(values, shape.subspan(1), next);
  return list;
}

}  // namespace

std::shared_ptr<GivenValues> parse_values(const JsonValue& value) {
  if ((!value.is_list() && !value.is_object()) || value.json().empty())
    value.refuse("a list with a value for each row, or a map from names to values");
  auto given = std::make_shared<GivenValues>(GivenValues{ValuesParser(value).parse()});
  if (value.is_list()) return given;
  for (const auto& member : value.json().items()) given->names.push_back(member.key());
  return given;
}

Json values_json(const GivenValues& given) {
  std::size_t next = 0;
  Json list = nested_json(given.values, given.values.shape, next);
  if (given.names.empty()) return list;
  Json map = Json::object();
  for (std::size_t place = 0; place < given.names.size(); ++place)
    add_new_member(map, given.names[place], std::move(list[place]));
  return map;
}

}  // namespace stoker
