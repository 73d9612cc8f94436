#include "loader_worker/format/hdf5/repack/samples.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"

namespace stoker {
namespace {

// By chance they may be as many as the rows.
bool has_labelled_columns(const Hdf5File& file, const std::string& path) {
  const std::unique_ptr<Node> node = file.find(path);
  for (std::size_t axis = 1; axis < node->array()->dims.size(); ++axis) {
    if (node->scale_of(axis) || (path.ends_with("X") && file.find("var"))) return true;
  }
  return false;
}

void mark_all(const Hdf5File& file, Contents& contents) {
  const auto link = std::ranges::find(contents.links, H5L_TYPE_EXTERNAL, &StoredLink::type);
  if (link != contents.links.end()) {
    throw SpecError(fmt::format(
        R"({}: "{}" is a link to {}, whose rows would stay in place. If they aren't samples, name )"
        "the datasets that are with --fields.",
        file.path(), link->path, link->target_file));
  }
  for (StoredObject& object : contents.objects) {
    object.is_shuffled = object.rows.has_value();
    if (!object.is_shuffled || !has_labelled_columns(file, object.path)) continue;
    throw SpecError(fmt::format(
        R"({}: "{}" has names or coordinates for its columns, which are no samples. Name just the )"
        "datasets that have a row for each sample with --fields.",
        file.path(), object.path));
  }
}

void mark_field(const Hdf5File& file, const std::string& field, Contents& contents) {
  const auto index = contents.find(file.open_dataset(field).get());
  if (!index) {
    throw SpecError(fmt::format(
        R"({}: "{}" is in another file. Repack that one by itself, with the same --seed.)",
        file.path(), field));
  }
  if (!contents.objects[*index].rows) {
    throw SpecError(fmt::format(R"({}: "{}" has no axes, so no rows. Leave it out of --fields.)",
                                file.path(), field));
  }
  contents.objects[*index].is_shuffled = true;
}

}  // namespace

std::vector<std::string> choose_sample_datasets(const Hdf5File& file,
                                                const std::vector<std::string>& fields,
                                                Contents& contents) {
  if (fields.empty()) mark_all(file, contents);
  for (const std::string& field : fields) mark_field(file, field, contents);

  const auto first = std::ranges::find(contents.objects, true, &StoredObject::is_shuffled);
  if (first == contents.objects.end())
    throw SpecError(fmt::format("{}: no dataset has rows. Leave out --shuffle.", file.path()));
  std::vector<std::string> lookalikes;
  for (const StoredObject& object : contents.objects) {
    if (!object.is_shuffled && object.rows == first->rows) lookalikes.push_back(object.path);
    if (!object.is_shuffled || object.rows == first->rows) continue;
    throw SpecError(fmt::format(
        R"({}: "{}" has {} rows but "{}" has {}. Name just the datasets that have a row for each )"
        "sample with --fields.",
        file.path(), object.path, format_count(*object.rows), first->path,
        format_count(*first->rows)));
  }
  if (lookalikes.empty()) return {};
  return {fmt::format(
      "not shuffled, though of {} rows too: {}. Add to --fields what has a row for each sample.",
      format_count(*first->rows), format_names(lookalikes))};
}

}  // namespace stoker
