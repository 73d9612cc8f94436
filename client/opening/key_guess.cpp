#include "client/opening/key_guess.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <span>
#include <unordered_set>
#include <utility>

#include "client/opening/sample_guess.hpp"
#include "common/arithmetic.hpp"
#include "common/spec/json_reader.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostGuessedFields = 2000;
constexpr std::size_t kMostConstants = 8;
constexpr std::uint64_t kLongestPatchSide = 64;
constexpr double kUsualBatch = 32;
constexpr double kLargestBatchBytes = 64 * kMiB;

// A list's type says nothing of its size, and it is seldom the label.
double weight_of(const ArraySet& set) {
  double bytes = 0;
  for (const ListedArray& array : set.arrays) bytes += array.facts->value("bytes", 0.0);
  return set.fact("dtype").get<std::string>().starts_with("lists") ? 64 * bytes : bytes;
}

std::uint64_t rows_of(const ArraySet& set) {
  std::uint64_t rows = 0;
  for (const ListedArray& array : set.arrays) rows += array.shape.empty() ? 0 : array.shape.front();
  return rows;
}

std::string final_name(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

// "clips/utt*" gives "utt", "clips/*" gives "clips", and "data/*/image" gives "image".
std::string name_for(const ArraySet& set) {
  if (set.family.empty()) return set.pattern;
  if (set.pattern != set.family) return set.pattern.substr(set.family.size() + 1);
  std::string name = final_name(set.family);
  name = name.substr(0, name.find('*'));
  name = name.substr(0, name.find_last_not_of("_-. ") + 1);
  if (name.empty() && set.family.find('/') != std::string::npos)
    name = final_name(set.family.substr(0, set.family.rfind('/')));
  return name.empty() || name.find('*') != std::string::npos ? "x" : name;
}

// Its early versions don't say what they are.
bool is_anndata(const std::vector<ArraySet>& sets) {
  const auto has = [&](const std::string& top) {
    return std::ranges::any_of(sets, [&](const ArraySet& set) {
      return set.pattern == top || set.pattern.starts_with(top + '/');
    });
  };
  return has("obs") && has("var");
}

// The others may have as many rows by chance, or a column for each cell.
bool is_about_one_cell(const std::string& path) {
  return std::ranges::none_of(std::array{"var", "raw/var", "raw.var", "obsp/", "uns/"},
                              [&](const char* start) { return path.starts_with(start); });
}

// Worth a field: they differ, and are numbers, or text that repeats as the names of classes do.
std::vector<std::string> telling_attributes(const std::vector<const Json*>& holders) {
  std::vector<std::string> telling;
  if (holders.empty()) return telling;
  for (const auto& attribute : holders.front()->items()) {
    std::set<Json> values;
    bool has_words = false;
    const bool is_in_all = std::ranges::all_of(holders, [&](const Json* holder) {
      const auto value = holder->find(attribute.key());
      if (value == holder->end()) return false;
      values.insert(*value);
      has_words |= value->is_string() && !value->get<std::string>().empty();
      return true;
    });
    if (is_in_all && values.size() > 1 && (!has_words || 2 * values.size() <= holders.size()))
      telling.push_back(attribute.key());
  }
  return telling;
}

class KeyGuesser {
 public:
  explicit KeyGuesser(const GuessBrief& brief)
      : brief_(brief), is_anndata_(is_anndata(brief.sets)) {}

  KeyGuess guess() {
    sort_out();
    if (sets_.empty()) return std::move(guess_);
    std::vector<const ArraySet*> others;
    for (const ArraySet& set : sets_) {
      if (&set != bulk_) others.push_back(&set);
    }
    sample_ = guess_sample(*bulk_, others);
    add_stream_keys();
    place(*bulk_);
    for (const ArraySet* set : others) place(*set);
    for (const ArraySet& set : elsewhere_) place_from_elsewhere(set);
    if (fields_.empty()) return {.left_out = std::move(guess_.left_out)};
    add_attributes();
    finish();
    return std::move(guess_);
  }

 private:
  using Kind = SampleGuess::Kind;

  void leave_out(const std::string& name, const std::string& because) {
    guess_.left_out.push_back({name, because});
  }

  // Empty if it may be a field.
  std::string why_not(const ArraySet& set) const {
    if (brief_.refused.contains(set.pattern)) return brief_.refused.at(set.pattern);
    if (set.fact("role") == "bookkeeping") return "its writer's bookkeeping";
    if (set.kind == ArraySet::Kind::kUnreadable) return "can't be read";
    if (set.kind == ArraySet::Kind::kText) return "text, which a field would give as classes";
    if (element_count(set.largest()) == 0) return "empty";
    if (set.arrays.front().name.find('*') != std::string::npos) return "a star in its name";
    if (as_utf8(set.pattern) != set.pattern) return "a name that is not UTF-8";
    if (is_anndata_ && !is_about_one_cell(set.pattern)) return "not about one cell";
    return "";
  }

  // Finds the bulk of the data, and with it the stream's files.
  void sort_out() {
    std::vector<const ArraySet*> usable;
    const ArraySet* bulk = nullptr;
    double most = 0;
    for (const ArraySet& set : brief_.sets) {
      if (const std::string because = why_not(set); !because.empty()) {
        leave_out(set.pattern, because);
        continue;
      }
      usable.push_back(&set);
      const bool is_one_value = set.rank() == 0 && set.arrays.size() == 1;
      const double weight = set.fact("role") == "coordinate" ? 0.5 : weight_of(set);
      if (is_one_value || weight <= most) continue;
      most = weight;
      bulk = &set;
    }
    if (bulk == nullptr) return;
    for (const ListedArray& array : bulk->arrays) files_.insert(array.file);
    used_files_ = files_;
    bulk_rows_ = rows_of(*bulk);
    sets_.reserve(usable.size());
    for (const ArraySet* set : usable) {
      ArraySet here = *set;
      std::erase_if(here.arrays, [&](const auto& array) { return !files_.contains(array.file); });
      here.arrays.empty() ? elsewhere_.push_back(*set) : sets_.push_back(std::move(here));
      if (set == bulk) bulk_ = &sets_.back();
    }
  }

  bool has_parts() const { return !bulk_->family.empty() && sample_.kind != Kind::kWhole; }

  // As they were typed, unless a glob matches others too.
  Json paths_of(const std::set<std::size_t>& files) const {
    Json paths = Json::array();
    for (auto file = files.begin(); file != files.end();) {
      const auto [first, end] = matches_beside(*file);
      const auto after = files.lower_bound(end);
      if (std::cmp_equal(std::distance(file, after), end - first)) {
        paths.push_back(brief_.given_files[brief_.origins[*file]]);
        file = after;
      }
      for (; file != after; ++file) paths.push_back(brief_.files[*file].at("path"));
    }
    return paths.size() == 1 ? paths.front() : paths;
  }

  // The range of files that came from one glob.
  std::pair<std::size_t, std::size_t> matches_beside(std::size_t file) const {
    const std::vector<std::size_t>& origins = brief_.origins;
    const auto [first, end] = std::ranges::equal_range(origins, origins[file]);
    return {first - origins.begin(), end - origins.begin()};
  }

  bool has_glob_to_sort() const {
    return std::ranges::any_of(files_, [&](std::size_t file) {
      const std::string path = brief_.files[file].at("path");
      const std::string first = brief_.files[matches_beside(file).first].at("path");
      return path.size() != first.size() && numbers_starred(path) == numbers_starred(first);
    });
  }

  void add_stream_keys() {
    Json& keys = guess_.keys = {{"files", paths_of(files_)}};
    if (has_parts()) keys["parts"] = bulk_->family;
    if (bulk_->sorts_numerically || has_glob_to_sort()) keys["sort"] = "numeric";
    const std::string name = '"' + bulk_->pattern + '"';
    switch (sample_.kind) {
      case Kind::kRow: guess_.sample = "a row of " + name; break;
      case Kind::kLastRow: guess_.sample = "an index of the last axis of " + name; break;
      case Kind::kStep: guess_.sample = "a time step of a run in " + name; break;
      case Kind::kWhole: guess_.sample = "one whole " + name; break;
      case Kind::kStretch:
        guess_.sample =
            fmt::format(R"(what lies in {} between two of "{}")", name, sample_.offsets->pattern);
        break;
      case Kind::kBox: {
        guess_.sample = "a box cut from " + name;
        const Shape least = bulk_->least();
        for (const std::uint64_t side : std::span(least).subspan(first_volume_axis(*bulk_), 3))
          keys["patch"]["shape"].push_back(std::min(kLongestPatchSide, std::bit_floor(side)));
      }
    }
  }

  // The keys by which `set` gives each sample a value of its own, if it does.
  std::optional<Json> keys_for_rows(const ArraySet& set) const {
    const std::size_t rank = set.rank();
    const auto from = [&](std::size_t first, std::size_t end, Json keys = Json::object()) {
      if (set.kind == ArraySet::Kind::kLists || set.differs(first, end)) keys["ragged"] = true;
      return keys;
    };
    const ArraySet& bulk = *bulk_;
    switch (sample_.kind) {
      case Kind::kLastRow:
        if (rank > 1 && axes_agree(bulk, bulk.rank() - 1, set, rank - 1))
          return from(0, rank - 1, {{"axis", -1}});
        if (axes_agree(bulk, bulk.rank() - 1, set, 0)) return from(1, rank);
        break;
      case Kind::kRow:
        if (axes_agree(bulk, 0, set, 0)) return from(1, rank);
        break;
      case Kind::kStep:
        if (axes_agree(bulk, 0, set, 0, 2)) return from(2, rank, {{"axis", {0, 1}}});
        break;
      case Kind::kStretch:
        if (axes_agree(bulk, 0, set, 0))
          return Json{{"offsets", path_to(*sample_.offsets)}, {"ragged", true}};
        if (has_row_between_offsets(set)) return from(1, rank);
        break;
      case Kind::kBox:
        if (!axes_agree(bulk, first_volume_axis(bulk), set, first_volume_axis(set), 3)) break;
        return first_volume_axis(set) == 0 ? Json::object() : Json{{"axis", 1}};
      case Kind::kWhole:
        if (bulk.family.empty() && set.family.empty() && set.arrays.size() == files_.size())
          return from(0, rank, {{"per", "part"}});
        if (!bulk.family.empty() && has_one_for_each(bulk, set))
          return from(set.family.empty() ? 1 : 0, rank);
    }
    return std::nullopt;
  }

  bool has_row_between_offsets(const ArraySet& set) const {
    return set.rank() > 0 && set.family == bulk_->family &&
           std::ranges::equal(set.arrays, sample_.offsets->arrays, [](auto& ours, auto& offsets) {
             return ours.shape.front() + 1 == offsets.shape.front();
           });
  }

  // A number for each part, or what could be laid over a sample, as a mask or a mean could.
  bool could_be_constant(const ArraySet& set) const {
    const Shape& shape = set.shape();
    if (set.kind != ArraySet::Kind::kNumbers || set.fact("role") == "coordinate" ||
        !set.fact("ascends").is_null() || constants_ >= kMostConstants) {
      return false;
    }
    if (element_count(set.largest()) == 1) return set.arrays.size() > 1;
    return sample_.kind != Kind::kBox && shape.size() < bulk_->rank() &&
           std::ranges::equal(shape, std::span(bulk_->shape()).last(shape.size()));
  }

  std::string path_to(const ArraySet& set) const {
    if (!has_parts()) return set.pattern;
    if (set.family.empty()) return '/' + set.pattern;
    return set.pattern == set.family ? "." : set.pattern.substr(set.family.size() + 1);
  }

  void place(const ArraySet& set) {
    if (&set == sample_.offsets) return;
    if (names_.size() >= kMostGuessedFields) return leave_out(set.pattern, "too many fields");
    if (const std::optional<Json> keys = keys_for_rows(set)) return add_fields(set, *keys, false);
    if (has_parts() && set.family.empty() && sample_.kind == Kind::kRow &&
        rows_of(set) == bulk_rows_) {
      return add_fields(set, Json::object(), false);
    }
    const bool is_in_each = set.family.empty() ? set.arrays.size() == files_.size()
                                               : has_parts() && set.family == bulk_->family &&
                                                     has_one_for_each(*bulk_, set);
    if (is_in_each && could_be_constant(set)) {
      ++constants_;
      Json keys{{"per", "part"}};
      if (set.differs(0, set.rank())) keys["ragged"] = true;
      return add_fields(set, keys, true);
    }
    leave_out(set.pattern,
              set.fact("role") == "coordinate" ? "a coordinate" : "not one for each sample");
  }

  // As where each variable has files of its own.
  void place_from_elsewhere(const ArraySet& set) {
    std::set<std::size_t> files;
    for (const ListedArray& array : set.arrays) files.insert(array.file);
    const bool may_join = set.family.empty() && bulk_->family.empty() &&
                          sample_.kind == Kind::kRow && names_.size() < kMostGuessedFields;
    const bool has_rows = may_join && files.size() == files_.size() && rows_of(set) == bulk_rows_;
    if (!has_rows && !(may_join && files.size() == 1 && could_be_constant(set)))
      return leave_out(set.pattern, "in other files");
    Json keys{{"files", paths_of(files)}};
    if (!has_rows) {
      ++constants_;
      keys["per"] = "stream";
    } else if (set.kind == ArraySet::Kind::kLists || set.differs(1, set.rank())) {
      keys["ragged"] = true;
    }
    used_files_.merge(files);
    add_fields(set, keys, true);
  }

  void add_fields(const ArraySet& set, Json keys, bool is_extra) {
    if (!set.fact("needs_decode").is_null()) keys["decode"] = "cf";
    guess_.sources.push_back({set.pattern, final_name(set.pattern), is_extra});
    if (set.kind == ArraySet::Kind::kRecords) return add_members(set, keys);
    add_field(name_for(set), path_to(set), keys);
  }

  // Measurements are stacked. Whole numbers may be labels, and too long for a float.
  void add_members(const ArraySet& set, const Json& keys) {
    const Json& types = set.fact("member_types");
    std::vector<std::string> reals, singles;
    std::string validity;
    for (const auto& [member, value] : types.items()) {
      const std::optional<DType> dtype = dtype_named(value.get<std::string>());
      if (dtype && dtype_kind(*dtype) == NumberKind::kFloat) {
        reals.push_back(member);
      } else if (dtype || value.get<std::string>().ends_with(']')) {
        singles.push_back(member);
        if (dtype == DType::kBool && member.ends_with("valid") && !member.ends_with("invalid"))
          validity = member;
      } else {
        leave_out(set.pattern + '/' + member, "a member that is not numbers");
      }
    }
    const auto with_member = [&](const Json& member) {
      Json more{{"member", member}};
      more.update(keys);
      return more;
    };
    const std::string name = name_for(set);
    if (!reals.empty()) {
      Json stacked = with_member(reals);
      if (!validity.empty()) stacked["where"] = name + '/' + validity;
      add_field(name, path_to(set), stacked);
    }
    for (const std::string& member : singles) {
      const std::string path = fmt::format("{}/{}", name, member);
      path_to(set) == name ? add_field(path, path, keys)
                           : add_field(path, path_to(set), with_member(member));
    }
  }

  void add_field(std::string name, const std::string& dataset, const Json& keys) {
    while (!names_.insert(name).second) name += '_';
    Json field = Json::object();
    if (dataset != name && !dataset.empty()) field["dataset"] = dataset;
    field.update(keys);
    are_plain_ = are_plain_ && field.empty();
    add_new_member(fields_, name, std::move(field));
    if (keys.contains("ragged") && !std::exchange(has_extent_, true))
      add_field(name + "_extent", "", {{"info", "extent"}, {"of", name}});
  }

  // Of whatever is a sample or a part: the files, or the members of the family.
  void add_attributes() {
    std::vector<const Json*> holders;
    const auto hold = [&](const Json& facts) {
      if (facts.contains("attributes")) holders.push_back(&facts["attributes"]);
    };
    if (bulk_->family.empty()) {
      for (const std::size_t file : files_) hold(brief_.files[file]);
    } else if (bulk_->family == bulk_->pattern) {
      for (const ListedArray& array : bulk_->arrays) hold(*array.facts);
    } else {
      const std::size_t below = bulk_->pattern.size() - bulk_->family.size();
      std::unordered_set<std::string> members;
      for (const ListedArray& array : bulk_->arrays)
        members.insert(array.name.substr(0, array.name.size() - below));
      for (const std::size_t file : files_) {
        if (!brief_.files[file].contains("groups")) continue;
        for (const Json& group : brief_.files[file]["groups"]) {
          if (members.contains(group.value("name", ""))) hold(group);
        }
      }
    }
    for (const std::string& name : telling_attributes(holders)) {
      const std::string source = '@' + name;
      if (brief_.refused.contains(source)) {
        leave_out(source, brief_.refused.at(source));
      } else if (!names_.contains(name)) {
        guess_.sources.push_back({source, name, true});
        add_field(name, has_parts() ? "" : bulk_->family, {{"attribute", name}});
      }
    }
  }

  double bulk_bytes_of_sample() const {
    const Shape shape = bulk_->largest();
    if (sample_.kind == Kind::kBox || sample_.kind == Kind::kStretch) return 0;
    double bytes = 0;
    for (const ListedArray& array : bulk_->arrays)
      bytes = std::max(bytes, array.facts->value("bytes", 0.0));
    if (sample_.kind == Kind::kWhole) return bytes;
    if (sample_.kind == Kind::kStep) bytes /= static_cast<double>(shape[1]);
    return bytes / static_cast<double>(sample_.kind == Kind::kLastRow ? shape.back() : shape[0]);
  }

  void finish() {
    Json names = Json::array();
    for (const auto& field : fields_.items()) names.push_back(field.key());
    guess_.keys["fields"] = are_plain_ ? names : fields_;
    if (const double bytes = bulk_bytes_of_sample(); kUsualBatch * bytes > kLargestBatchBytes) {
      guess_.keys["batch_size"] =
          std::bit_floor(static_cast<std::uint64_t>(std::max(1.0, kLargestBatchBytes / bytes)));
    }
    for (std::size_t file = 0; file < brief_.files.size(); ++file) {
      if (!used_files_.contains(file))
        leave_out(brief_.files[file].at("path"), fmt::format(R"(no such "{}")", bulk_->pattern));
    }
  }

  const GuessBrief& brief_;
  bool is_anndata_;
  std::vector<ArraySet> sets_;       // as far as they are in the stream's files
  std::vector<ArraySet> elsewhere_;  // those that are in none of them
  const ArraySet* bulk_ = nullptr;
  std::uint64_t bulk_rows_ = 0;
  std::set<std::size_t> files_;
  std::set<std::size_t> used_files_;  // with the fields' own
  SampleGuess sample_;
  Json fields_ = Json::object();
  std::unordered_set<std::string> names_;
  std::size_t constants_ = 0;
  bool are_plain_ = true;
  bool has_extent_ = false;
  KeyGuess guess_;
};

}  // namespace

KeyGuess guess_keys(const GuessBrief& brief) {
  return KeyGuesser(brief).guess();
}

}  // namespace stoker
