#include "loader_worker/survey/clues.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/spec/json_reader.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/cf.hpp"
#include "loader_worker/convention/interpret.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostStudiedFiles = 32;
constexpr std::size_t kFirstStudiedDatasets = 500;
constexpr std::size_t kLaterStudiedDatasets = 250;
constexpr std::size_t kMostStudiedGroups = 1000;
constexpr std::size_t kMostStudiedAttributes = 64;
constexpr std::size_t kLongestAttributeText = 64;
constexpr std::size_t kMostStudiedArrays = 256;
constexpr std::uint64_t kStudiedValues = 1024;

void unless_damaged(const auto& look) {
  try {
    look();
  } catch (const DataError&) {
    return;
  } catch (const Unreadable&) {
    return;
  }
}

// Those that are one number or a few words.
void add_attributes(Node& node, Json& report) {
  std::vector<std::string> names = node.attribute_names();
  names.resize(std::min(names.size(), kMostStudiedAttributes));
  for (const std::string& name : names) {
    const Attribute found = node.attribute(name).value_or(Attribute{});
    if (found.numbers.size() == 1) {
      report["attributes"][name] = static_cast<double>(found.numbers[0]);
    } else if (found.texts.size() == 1 && found.texts[0].size() <= kLongestAttributeText) {
      report["attributes"][name] = found.texts[0];
    }
  }
}

// Asked first, since refusing a group lists the whole file. Of AnnData's frames the columns are the
// better fields.
bool claims_to_be_array(const File& file, const std::string& name, Node& group) {
  const std::string encoding = group.text_attribute("encoding-type");
  return encoding == "categorical" || encoding.starts_with("nullable-") ||
         group.attribute("pandas_type") || group.attribute("MATLAB_sparse") ||
         file.find(join_path(name, "indptr"));
}

bool is_cheap_series(const ArrayFacts& facts) {
  const ElementType& type = facts.element;
  return facts.dims.size() == 1 && facts.dims[0] > 1 && type.kind == ElementType::Kind::kNumbers &&
         type.shape.empty() && !type.is_swapped && !facts.needs_converting &&
         !facts.missing_filter && element_count(facts.chunk) <= kMiB &&
         facts.storage != Storage::kVirtual && facts.storage != Storage::kExternal;
}

// As offsets and coordinates do, to judge by its first values and its last.
void add_ascent(Node& node, Json& report) {
  const std::uint64_t length = node.array()->dims[0];
  std::vector<double> values;
  const auto read = [&](std::uint64_t first, std::uint64_t count) {
    const std::span<const std::byte> bytes = node.read({{first}, {count}}, Reading::kStored);
    visit_dtype(node.array()->element.dtype, [&]<typename Value>(Value) {
      for (std::size_t index = 0; index < count; ++index)
        values.push_back(static_cast<double>(load<Value>(bytes.data(), index)));
    });
  };
  read(0, std::min(length, kStudiedValues));
  if (!std::ranges::is_sorted(values)) return;
  read(length - 1, 1);
  if (std::ranges::is_sorted(values) && values.front() < values.back())
    report["ascends"] = {values.front(), values.back()};
}

}  // namespace

void add_plain_clues(const std::string& name, Node& node, Json& dataset) {
  const ElementType& type = node.array()->element;
  if (type.kind == ElementType::Kind::kRecord) {
    for (const ElementType& member : type.members) {
      Json& types = dataset["member_types"];
      if (types.is_null()) types = Json::object();
      add_new_member(types, member.name, type_name(member));
    }
  }
  unless_damaged([&] {
    std::string known_as = name;
    if (!is_plain_dataset(known_as, node)) {
      dataset["role"] = "bookkeeping";
    } else if (node.text_attribute("CLASS") == "DIMENSION_SCALE") {
      dataset["role"] = "coordinate";
    }
    if (node.attribute("DIMENSION_LIST")) dataset["has_dimensions"] = true;
    if (type.kind != ElementType::Kind::kNumbers || type.is_complex) return;
    try {
      unpacking_of(node, type.dtype, {});
    } catch (const Unreadable&) {
      dataset["needs_decode"] = true;
    }
  });
}

Json ClueFinder::group_report(const File& file, const std::string& name) {
  Json report{{"name", name}};
  unless_damaged([&] {
    const std::unique_ptr<Node> node = require_node(file, name);
    add_attributes(*node, report);
    if (!claims_to_be_array(file, name, *node)) return;
    const Interpreted array =
        Interpreter(file, request_).interpret(name, {{.name = name, .dataset = name}}, false);
    Shape shape = array.how.shape;
    shape.insert(shape.begin(), array.rows);
    report["shape"] = shape;
    report["dtype"] = dtype_name(array.how.has_names ? DType::kInt64 : array.how.usual);
    report["bytes"] = saturating_product(element_count(shape), dtype_size(array.how.usual));
    if (composed_.size() < kMostStudiedGroups) composed_.insert(name);
  });
  return report;
}

void ClueFinder::add_clues(const File& file, const std::vector<std::string>& names, Json& datasets,
                           Json& report) {
  if (file.is_one_array()) return;
  std::set<std::string> groups = composed_;
  std::erase_if(groups, [&](const std::string& name) {
    bool is_there = false;
    unless_damaged([&] { is_there = file.find(name) != nullptr; });
    return !is_there;
  });
  const bool is_studied = ++files_ <= kMostStudiedFiles;
  if (is_studied) unless_damaged([&] { add_attributes(*require_node(file, ""), report); });
  const std::size_t stride = 1 + names.size() / kLaterStudiedDatasets;
  std::vector<std::size_t> studied;
  for (std::size_t index = 0; is_studied && index < names.size();
       index += index < kFirstStudiedDatasets ? 1 : stride)
    studied.push_back(index);
  for (const std::size_t& index : studied) {
    look_ahead(file, &index - studied.data(), studied.size(),
               [&](std::size_t turn) { return names[studied[turn]]; });
    Json& dataset = datasets[index];
    unless_damaged([&] {
      const std::unique_ptr<Node> node = require_array(file, names[index]);
      add_attributes(*node, dataset);
      if (is_cheap_series(*node->array()) && ++arrays_read_ <= kMostStudiedArrays)
        add_ascent(*node, dataset);
    });
    for (std::string group = parent_of(names[index]);
         !group.empty() && groups.size() < kMostStudiedGroups; group = parent_of(group)) {
      groups.insert(group);
    }
  }
  const std::vector<std::string> listed(groups.begin(), groups.end());
  for (const std::string& name : listed) {
    look_ahead(file, &name - listed.data(), listed.size(),
               [&](std::size_t index) { return listed[index]; });
    if (Json group = group_report(file, name); group.size() > 1)
      report["groups"].push_back(std::move(group));
  }
}

}  // namespace stoker
