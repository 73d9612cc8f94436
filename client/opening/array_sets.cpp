#include "client/opening/array_sets.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <tuple>
#include <unordered_set>

namespace stoker {
namespace {

constexpr std::size_t kLeastUnnumberedFamily = 16;
constexpr std::size_t kLeastUnnumberedGroups = 5;  // fewer may be "train", "valid" and "test"
constexpr std::size_t kDeepestFamily = 16;
// So many arrays with equal rows are more likely inputs or columns than samples.
constexpr std::size_t kMostInputs = 7;
constexpr std::size_t kMostInputsBesideOthers = 16;
constexpr std::size_t kMostColumns = 100;
constexpr std::size_t kMostColumnsBesideOthers = 1000;

ArraySet::Kind kind_of(const Json& facts) {
  using enum ArraySet::Kind;
  if (facts.contains("error") || facts.value("role", "") == "bookkeeping") return kUnreadable;
  const std::string type = facts.value("dtype", "");
  if (type == "strings") return kText;
  // A scalar has no reader only for want of rows.
  const bool is_scalar = facts.at("shape").empty() && dtype_named(type);
  if (!is_scalar && facts.contains("reader") && facts["reader"].is_null()) return kUnreadable;
  if (facts.contains("needs_ragged")) return kLists;
  return type == "records" ? kRecords : kNumbers;
}

// An array on the way down its path.
struct Descent {
  ListedArray array;
  ArraySet::Kind kind;
  std::size_t start = 0;  // of the name that is being looked at

  std::size_t end() const { return std::min(array.name.find('/', start), array.name.size()); }
  bool is_in_group() const { return end() < array.name.size(); }
  std::string_view name() const {
    return std::string_view(array.name).substr(start, end() - start);
  }
  std::string_view below() const { return std::string_view(array.name).substr(end()); }
  std::uint64_t rows() const { return array.shape.empty() ? 0 : array.shape.front(); }
  std::pair<std::size_t, std::string_view> up_to(std::size_t length) const {
    return {array.file, std::string_view(array.name).substr(0, length)};
  }
};
using Descents = std::vector<Descent*>;

std::vector<Descent> arrays_in(const Json& files) {
  std::vector<Descent> found;
  for (std::size_t file = 0; file < files.size(); ++file) {
    std::unordered_set<std::string> composed;
    const auto add = [&](const Json& facts) {
      const std::string name = facts.value("name", "");
      for (auto slash = name.find('/'); !composed.empty() && slash != std::string::npos;
           slash = name.find('/', slash + 1)) {
        if (composed.contains(name.substr(0, slash))) return;
      }
      found.push_back({{file, name, facts.value("shape", Shape()), &facts}, kind_of(facts)});
    };
    if (const auto groups = files[file].find("groups"); groups != files[file].end()) {
      for (const Json& group : *groups) {
        if (!group.contains("shape")) continue;
        add(group);
        composed.insert(group.value("name", ""));
      }
    }
    for (const Json& dataset : files[file].at("datasets")) add(dataset);
  }
  return found;
}

// What all the names begin and end with, in whole words.
std::string common_pattern(const Descents& arrays) {
  std::string_view head = arrays.front()->name();
  std::string_view tail = head;
  for (const Descent* array : arrays) {
    const std::string_view name = array->name();
    head = {head.begin(), std::ranges::mismatch(head, name).in1};
    while (!name.ends_with(tail)) tail.remove_prefix(1);
  }
  head = head.substr(0, head.find_last_of("_-.") + 1);
  tail.remove_prefix(std::min(tail.find_first_of("_-."), tail.size()));
  const auto has_room = [&](const Descent* array) {
    return array->name().size() >= head.size() + tail.size();
  };
  return std::string(head) + '*' + std::string(std::ranges::all_of(arrays, has_room) ? tail : "");
}

class SetGatherer {
 public:
  explicit SetGatherer(const Json& files) : arrays_(arrays_in(files)) {
    for (const Descent& array : arrays_) ++with_rows_[{array.array.file, array.rows()}];
  }

  std::vector<ArraySet> gather() {
    Descents all;
    for (Descent& array : arrays_) all.push_back(&array);
    descend(all, {}, 0);
    return std::move(sets_);
  }

 private:
  // `above` has the pattern of the group that `arrays` are in, with a last slash.
  void descend(const Descents& arrays, const ArraySet& above, std::size_t depth) {
    if (depth == kDeepestFamily) {
      std::map<std::string_view, Descents> by_path;
      for (Descent* array : arrays)
        by_path[std::string_view(array->array.name).substr(array->start)].push_back(array);
      for (const auto& [path, same] : by_path) add_sets(same, below(above, path));
      return;
    }
    for (const bool are_groups : {false, true}) {
      Descents children = arrays;
      std::erase_if(children, [&](auto* array) { return array->is_in_group() != are_groups; });
      for (auto& [set, members] : name_children(children, above)) {
        if (!are_groups) {
          add_sets(members, set);
          continue;
        }
        for (Descent* member : members) member->start = member->end() + 1;
        set.pattern += '/';
        descend(members, set, depth + 1);
      }
    }
  }

  static ArraySet below(ArraySet above, std::string_view name) {
    above.pattern += name;
    return above;
  }

  std::vector<std::pair<ArraySet, Descents>> name_children(const Descents& children,
                                                           const ArraySet& above) const {
    std::vector<std::pair<ArraySet, Descents>> named;
    const auto add_family = [&](const std::string& pattern, const Descents& members) {
      ArraySet set = below(above, pattern);
      set.family = set.pattern;
      const std::string_view first = members.front()->name();
      set.sorts_numerically |= std::ranges::any_of(members, [&](const Descent* member) {
        return member->name().size() != first.size() &&
               numbers_starred(member->name()) == numbers_starred(first);
      });
      named.emplace_back(std::move(set), members);
    };
    std::map<std::string, Descents> by_pattern;
    for (Descent* child : children) by_pattern[numbers_starred(child->name())].push_back(child);
    // Names that are more than a number, such as a station's and a date, fall into many patterns.
    if (by_pattern.size() > 1 && !has_only_whole_families(by_pattern) &&
        is_family(children, children.front()->is_in_group() ? kLeastUnnumberedGroups
                                                            : kLeastUnnumberedFamily)) {
      add_family(common_pattern(children), children);
      return named;
    }
    for (const auto& [pattern, members] : by_pattern) {
      if (is_family(members, 2)) {
        add_family(pattern, members);
        continue;
      }
      std::map<std::string_view, Descents> by_name;
      for (Descent* member : members) by_name[member->name()].push_back(member);
      for (const auto& [name, same] : by_name) named.emplace_back(below(above, name), same);
    }
    return named;
  }

  // As "image_*" and "mask_*" are, which have a member each for a sample, beside "labels".
  static bool has_only_whole_families(const std::map<std::string, Descents>& by_pattern) {
    std::set<std::size_t> sizes;
    for (const auto& [pattern, members] : by_pattern) {
      if (pattern.find('*') != std::string::npos) sizes.insert(members.size());
    }
    return by_pattern.size() <= kMostInputs && sizes.size() == 1;
  }

  bool is_family(const Descents& arrays, std::size_t least) const {
    if (arrays.size() < least) return false;
    std::set<std::pair<std::size_t, std::string_view>> parents, members;
    // Groups are alike if they all hold one thing, and datasets if they are all of one sort.
    std::map<std::tuple<std::string, std::size_t, std::string>, std::pair<std::size_t, Descent*>>
        holders;
    for (Descent* array : arrays) {
      parents.insert(array->up_to(array->start));
      members.insert(array->up_to(array->end()));
      auto& [count, last] = holders[{numbers_starred(array->below()), array->array.shape.size(),
                                     array->array.facts->value("dtype", "")}];
      if (last == nullptr || last->up_to(last->end()) != array->up_to(array->end())) ++count;
      last = array;
    }
    const std::size_t size = members.size() / parents.size();
    const auto is_in_all = [&](const auto& held) { return held.second.first >= members.size(); };
    return size >= least && std::ranges::any_of(holders, is_in_all) && !are_columns(arrays, size);
  }

  // Whether they lie side by side, and not one after another.
  bool are_columns(const Descents& arrays, std::size_t size) const {
    const Descent& first = *arrays.front();
    const bool is_blob = first.kind == ArraySet::Kind::kLists && first.array.shape.empty();
    if (is_blob && !first.is_in_group()) return false;
    const std::size_t file = first.array.file;
    std::set<std::uint64_t> lengths;
    std::map<std::uint64_t, std::size_t> with_rows;
    for (const Descent* array : arrays) {
      if (array->array.file == file) ++with_rows[array->rows()];
      if (array->up_to(array->start) == first.up_to(first.start)) lengths.insert(array->rows());
    }
    const auto has_others = [&](std::uint64_t rows) {
      const auto all = with_rows_.find({file, rows});
      return all != with_rows_.end() && all->second > with_rows[rows];
    };
    if (has_others(size) && !lengths.contains(size)) return false;  // a label for each
    const bool is_beside_others =
        lengths.size() == 1 && first.rows() > 0 && has_others(first.rows());
    if (first.is_in_group()) return is_beside_others && size <= kMostInputsBesideOthers;
    if (first.array.shape.size() > 1)
      return lengths.size() == 1 &&
             size <= (is_beside_others ? kMostInputsBesideOthers : kMostInputs);
    // A file may have a few tables.
    return lengths.size() <= 1 + size / kLeastUnnumberedFamily &&
           size <= (is_beside_others ? kMostColumnsBesideOthers : kMostColumns);
  }

  void add_sets(const Descents& arrays, const ArraySet& named) {
    std::map<std::pair<ArraySet::Kind, std::size_t>, std::size_t> places;
    for (const Descent* array : arrays) {
      const auto [place, is_new] =
          places.try_emplace({array->kind, array->array.shape.size()}, sets_.size());
      if (is_new) sets_.emplace_back(named).kind = array->kind;
      sets_[place->second].arrays.push_back(array->array);
    }
  }

  std::vector<Descent> arrays_;
  std::map<std::pair<std::size_t, std::uint64_t>, std::size_t> with_rows_;  // by file and rows
  std::vector<ArraySet> sets_;
};

}  // namespace

const Json& ArraySet::fact(const char* key) const {
  static const Json kNone;
  for (const ListedArray& array : arrays) {
    if (const auto found = array.facts->find(key); found != array.facts->end()) return *found;
  }
  return kNone;
}

bool ArraySet::differs(std::size_t first, std::size_t end) const {
  const Shape low = least();
  const Shape high = largest();
  for (std::size_t axis = first; axis < std::min(end, rank()); ++axis) {
    if (low[axis] != high[axis]) return true;
  }
  return false;
}

Shape ArraySet::least() const {
  Shape found = shape();
  for (const ListedArray& array : arrays)
    std::ranges::transform(found, array.shape, found.begin(), std::ranges::min);
  return found;
}

Shape ArraySet::largest() const {
  Shape found = shape();
  for (const ListedArray& array : arrays)
    std::ranges::transform(found, array.shape, found.begin(), std::ranges::max);
  return found;
}

std::vector<ArraySet> array_sets_in(const Json& files) {
  return SetGatherer(files).gather();
}

std::string numbers_starred(std::string_view name) {
  std::string pattern;
  for (const unsigned char character : name) {
    if (std::isdigit(character) == 0) {
      pattern += static_cast<char>(character);
    } else if (!pattern.ends_with('*')) {
      pattern += '*';
    }
  }
  return pattern;
}

}  // namespace stoker
