// A survey lists what there is to look at, runs errands that any worker can take, and merges what
// they found.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/array/format.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// Fields that share their files, each of which is opened once.
struct FileGroup {
  std::vector<std::string> files;
  std::vector<std::uint32_t> fields;
  bool has_homes = false;  // `parts` is looked for in its files

  void serialize(auto& archive) { archive(files, fields, has_homes); }
};

// Some files of a group, or a share of one file that has many matches.
struct Errand {
  std::uint32_t group = 0;
  std::uint32_t first_file = 0;
  std::uint32_t end_file = 0;
  bool is_first_of_file = true;  // so the fields without a star are its own
  std::map<std::string, std::vector<std::string>> names;  // its share of them, by head_of a pattern
  std::optional<std::vector<std::string>> part_names;     // likewise; or of those that are listed
  std::uint64_t earlier_names = 0;  // in the shares before it, of the longest of those lists

  void serialize(auto& archive) {
    archive(group, first_file, end_file, is_first_of_file, names, part_names, earlier_names);
  }
};

inline constexpr std::uint32_t kMostErrands = 500;  // the board has room for them all

struct Agenda {
  SurveyRequest request;
  std::vector<std::string> files;     // the stream's
  std::vector<SurveyedField> fields;  // as a Survey has them
  std::uint32_t serving_fields = 0;
  // If the request has no fields: all the arrays of the first part, sorted.
  std::optional<std::vector<std::string>> seen_by_default;
  std::vector<std::string> warnings;
  std::vector<FileGroup> groups;
  std::vector<Errand> errands;  // in the order of their rows
  std::int64_t start_ns = 0;    // on the wall clock
  std::string key;              // in the disk cache

  void serialize(auto& archive) {
    archive(request, files, fields, groups, errands, start_ns, key, serving_fields, seen_by_default,
            warnings);
  }
};

// Expands the globs, and opens no file. There are no errands yet.
Agenda list_files(const SurveyRequest& request, Store& store);

// Lists the fields too, if the request has none.
void plan_errands(Agenda& agenda, Store& store, Format& format);

// `what` comes in two orders.
[[noreturn]] void ask_for_sort(const std::string& what);

}  // namespace stoker
