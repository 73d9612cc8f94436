#include "loader_worker/convention/classes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/cf.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kBytesForEachName = 256;  // in all the tables that it passes through

using Names = std::set<std::string, std::less<>>;

// Files agree if they give no code two names, and no name two codes.
void note_as_facts(const std::vector<Category>& categories, Facts& facts) {
  constexpr std::size_t kMostListed = 256;
  std::uint64_t hash = 0;
  for (const auto& [code, name] : categories) {
    hash = derive_key({hash, static_cast<std::uint64_t>(code), hash_text(name)});
    if (name.empty() || categories.size() > kMostListed) continue;
    facts[fmt::format("name of code {}", code)] = name;
    facts.try_emplace("code of " + name, std::to_string(code));
  }
  if (categories.size() > kMostListed)
    facts["hash of the codes' names"] = fmt::format("{:x}", hash);
}

// Strings, or codes as text.
Names distinct_values(Described& described, std::uint64_t memory_bytes) {
  Names names;
  std::uint64_t bytes = 0;
  const auto add = [&](std::string_view name) {
    if (names.contains(name)) return;
    names.emplace(name);
    bytes += kBytesForEachName + 4 * name.size();
    if (names.size() <= kMostClasses && bytes <= memory_bytes / 4) return;
    throw Unreadable(fmt::format(
        R"(has over {} different strings, too many for classes{}. Store numbers in their place.)",
        format_count(names.size() - 1), names.size() > kMostClasses ? "" : R"( in this "memory")"));
  };
  const ElementType* type = described.element ? &*described.element : nullptr;
  if (described.members.empty()) for_each_name(*described.node, "", add, type);
  for (const std::string& member : described.members)
    for_each_name(*described.node, member, add, type);
  return names;
}

// A code that CF masks has no class, whatever its name.
void unname_gaps(Described& described, DType dtype) {
  const Unpacking cf = unpacking_of(*described.node, dtype, {{.decode = Decode::kCf}});
  const auto code_in = [&](StoredValue stored) {
    return visit_dtype(dtype, [&]<typename Value>(Value) {
      return static_cast<std::int64_t>(load<Value>(reinterpret_cast<const std::byte*>(&stored), 0));
    });
  };
  std::vector<Category> gaps;
  gaps.reserve(cf.gaps.size());
  for (const StoredValue gap : cf.gaps) gaps.push_back({code_in(gap), ""});
  for (Category& category : described.categories) {
    if (std::ranges::count(gaps, category.code, &Category::code) > 0 ||
        (cf.packing.least && category.code < code_in(*cf.packing.least)) ||
        (cf.packing.most && category.code > code_in(*cf.packing.most))) {
      category.name.clear();
    }
  }
  described.categories.insert(described.categories.end(), gaps.begin(), gaps.end());
}

// One that is only listed does no harm.
void refuse_new_classes(Described& described, std::uint64_t memory_bytes, bool is_text,
                        const std::vector<Category>& categories) {
  const std::vector<std::string>& classes = *described.field.classes;
  const std::unordered_set<std::string_view> known(classes.begin(), classes.end());
  std::optional<Names> used;
  for (const auto& [code, name] : categories) {
    if (name.empty() || known.contains(name)) continue;
    if (!is_text && !used) used = distinct_values(described, memory_bytes);
    if (!is_text && !used->contains(std::to_string(code))) continue;
    throw Unreadable(fmt::format(
        R"(has the class "{}", which is not among its field's: {}. Add it to "classes"; for a derived stream, to its parent's.)",
        name, format_names(classes)));
  }
}

}  // namespace

bool name_values(Described& described, const ElementType& type, Interpretation& how) {
  const FieldSpec& field = described.field;
  const bool is_text = type.kind == ElementType::Kind::kText;
  const bool is_whole = dtype_kind(how.held) < NumberKind::kFloat;
  if (described.categories.empty() && described.members.size() <= 1)
    described.categories = type.enumeration;
  const bool is_asked = field.classes && field.use == Use::kValues;
  const bool is_categorical = is_whole && !described.categories.empty() &&
                              (described.naming != Naming::kIfAsked || is_asked);
  if (field.use == Use::kNumbers && (is_text || described.naming == Naming::kSorted))
    throw Unreadable(fmt::format("holds {}, not numbers. Name an array of numbers.",
                                 is_text ? "strings" : "categories"));
  if (!is_text && (!is_categorical || field.use == Use::kNumbers)) {
    if (is_asked)
      throw Unreadable(
          R"(holds numbers that have no names, but its field has "classes", its own or a parent's. Store names, or do without them.)");
    note_as_facts(described.categories, how.facts);
    return false;
  }
  how.has_names = true;
  if (!is_text && described.naming == Naming::kIfAsked && !described.is_raw())
    unname_gaps(described, how.held);
  if (field.use == Use::kLabels) {
    how.held = how.usual = DType::kUInt64;
    if (is_text) return true;
    how.recipe.codes = codes_for(described.categories, [](const std::string& name) {
      return static_cast<std::int64_t>(hash_text(name));
    });
    return true;
  }
  if (field.has_parent_without_classes && described.naming != Naming::kInOrder)
    throw Unreadable(
        "holds names, but numbers in the stream that this one is derived from. Store both alike.");
  how.naming =
      !is_text && described.naming == Naming::kInOrder ? Naming::kInOrder : Naming::kSorted;
  if (how.naming == Naming::kSorted || dtype_kind(how.held) != NumberKind::kSigned)
    how.held = how.usual = DType::kInt64;
  how.has_numeric_names = described.has_numeric_names;
  return true;
}

void find_classes(Described& described, std::uint64_t memory_bytes, Interpretation& how) {
  if (!how.naming) return;
  const bool is_text = how.recipe.runs.front().text != Text::kNone;
  if (is_text) {
    Names names = distinct_values(described, memory_bytes);
    names.insert("");
    for (const std::string& name : names) {
      how.categories.push_back({static_cast<std::int64_t>(hash_text(name)),
                                name == described.text_for_none ? "" : name});
    }
  } else {
    how.categories = std::move(described.categories);
  }
  for (Category& category : how.categories) category.name = as_utf8(category.name);
  if (described.field.classes) refuse_new_classes(described, memory_bytes, is_text, how.categories);
}

std::vector<Code> codes_for(
    const std::vector<Category>& categories,
    const std::function<std::optional<std::int64_t>(const std::string&)>& value_of) {
  std::vector<Code> codes;
  for (const auto& [code, name] : categories) {
    if (const auto value = value_of(name)) codes.push_back({code, *value});
  }
  codes.push_back({0, *value_of("")});  // unless it has a name: chunks are padded with it
  std::ranges::stable_sort(codes, {}, &Code::stored);
  codes.erase(std::ranges::unique(codes, {}, &Code::stored).begin(), codes.end());
  return codes;
}

}  // namespace stoker
