// A convention is what a family of writers means by its groups and attributes. Each looks at what
// a path leads to, and adds what it knows. All throw Unreadable.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "loader_worker/array/format.hpp"
#include "loader_worker/array/recipe.hpp"
#include "loader_worker/convention/times.hpp"

namespace stoker {

using Facts = std::map<std::string, std::string>;

// What the names of an array's values do.
enum class Naming : std::uint8_t {
  kIfAsked,  // the values are numbers in their own right, unless the field has "classes"
  kInOrder,  // they are codes that were named directly: later files take the first one's
  kSorted,   // they arrive as classes
};

// What stands at each place along an axis.
struct Labels {
  std::unique_ptr<Node> node;  // unless the names are here
  std::string member;
  std::vector<std::string> names;
  bool are_names = false;            // even if they are numbers
  std::unique_ptr<Node> aliases;     // by which users may ask too
  std::unique_ptr<Node> categories;  // if `node` holds places in this
  std::optional<TimeScale> time;
  std::string units;
  std::vector<Labels> further_levels;  // of a row's label
};

// Says where values lie, as a latitude over both axes of a grid does.
struct Coordinate {
  std::string name;
  std::vector<std::size_t> axes;
  std::unique_ptr<Node> node;
};

struct Described {
  const File& file;
  const FieldSpec& field;
  std::string path;  // with no slash at either end
  std::unique_ptr<Node> node;
  View view;                    // if `node` is one
  bool is_one_of_many = false;  // a match, or within a part
  bool is_empty = false;

  std::optional<ElementType> element;  // a better account of the stored bytes than the format's
  std::vector<std::string> members;
  bool stacks_members = false;
  bool members_are_columns = false;  // so they may be others, or in another order, in other files
  bool is_column_by_path = false;
  bool has_chosen_columns = false;  // those that the field names
  std::string time_unit;

  Naming naming = Naming::kIfAsked;
  std::vector<Category> categories;
  bool has_numeric_names = false;
  std::string text_for_none;

  Facts facts;
  std::map<std::size_t, Labels> labels;  // by axis, as users count them
  std::vector<Coordinate> coordinates;

  bool is_raw() const { return field.decode == Decode::kRaw; }
  bool is_group() const { return node->array() == nullptr; }
  // Goes on with another array.
  void move_to(const std::string& other);
  void become(View made);
  // Code i has the i-th name, and -1 has none.
  void take_categories(Node& names, const std::string& member, Naming use);
};

std::string parent_of(const std::string& path);
std::string last_name_of(const std::string& path);
std::string join_path(const std::string& group, const std::string& name);

void follow_netcdf(Described& described);
void follow_anndata(Described& described);
void follow_pandas(Described& described);
void follow_matlab(Described& described);

// A sentence on what a convention would name in the file, or nothing.
std::string hint_at_fields(const File& file);

// A dimension that has no variable.
bool is_netcdf_placeholder(Node& node);
inline constexpr std::string_view kNetcdfRenamed = "_nc4_non_coord_";

// What MATLAB stores for its own use.
bool is_matlab_bookkeeping(const std::string& path, Node& node);

}  // namespace stoker
