#include "loader_worker/survey/inspector.hpp"

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/interpret.hpp"
#include "loader_worker/survey/clues.hpp"
#include "loader_worker/survey/file_list.hpp"
#include "loader_worker/survey/slices.hpp"

namespace stoker {
namespace {

// In the order of Storage.
constexpr std::array kStorageNames{"contiguous", "chunked", "compact", "virtual", "external"};

// Nothing for the direct way. Throws Unreadable.
std::string why_library(const File& file, const std::string& name, std::unique_ptr<Node> node,
                        std::vector<std::string> members, Format& format) {
  const ArrayFacts& facts = *node->array();
  members.resize(std::min<std::size_t>(members.size(), 1));
  const Reading reading = reading_for(facts, members);
  const Grid grid =
      grid_of(facts, choose_elements(node->type_as(reading), members).format, reading);
  if (facts.storage != Storage::kVirtual) return grid.why_library;
  Interpreted array{{{grid.layout}}, name, std::move(node), grid.rows};
  try {
    const bool is_cut =
        slices_of(file, array, {.decode = Decode::kRaw}, format).slices[0].layout.has_value();
    return is_cut ? "" : grid.why_library;
  } catch (const DataError&) {
    return grid.why_library;  // its sources may be needed by nobody
  }
}

bool needs_ragged(const ElementType& type) {
  return type.kind == ElementType::Kind::kRagged || type.description == kOpaque;
}

// The same for such a dataset. Throws a DataError.
std::string why_library_if_ragged(const File& file, const std::string& name,
                                  std::unique_ptr<Node> node) {
  const bool is_one_row = node->array()->dims.empty();
  const SurveyRequest request;
  const SurveyedField field{.keys = {.name = name, .dataset = name}, .may_differ = true};
  const Interpreted array =
      Interpreter(file, request).interpret(name, field, is_one_row, std::move(node));
  const bool is_direct = array.how.is_in_heap || array.how.recipe.layout.route != Route::kLibrary;
  return is_direct ? "" : "its layout";
}

Json dataset_report(const File& file, const std::string& name, Format& format) {
  std::unique_ptr<Node> node = require_array(file, name);
  const ArrayFacts& facts = *node->array();
  Shape shape = facts.dims;
  if (facts.is_column_major) std::ranges::reverse(shape);
  Json report{{"name", name},
              {"shape", shape},
              {"dtype", type_name(facts.element)},
              {"layout", kStorageNames.at(static_cast<std::size_t>(facts.storage))},
              {"chunks", facts.chunk.empty() ? Json() : Json(facts.chunk)},
              {"filters", Json::array()},
              {"bytes", saturating_product(element_count(shape), facts.element.bytes)},
              {"stored_bytes", node->stored_bytes()},
              {"reader", nullptr}};
  for (const FilterStage& stage : facts.filters) report["filters"].push_back(stage.name);
  std::vector<std::string> members;
  if (facts.element.kind == ElementType::Kind::kRecord) members = member_names(facts.element, true);
  if (!members.empty()) report["members"] = members;
  add_plain_clues(name, *node, report);
  try {
    const bool is_ragged = needs_ragged(facts.element);
    if (is_ragged) report["needs_ragged"] = true;
    const std::string because = is_ragged
                                    ? why_library_if_ragged(file, name, std::move(node))
                                    : why_library(file, name, std::move(node), members, format);
    report["reader"] = because.empty() ? "direct" : "libhdf5";
    if (!because.empty()) report["because"] = because;
  } catch (const Unreadable& refusal) {
    const std::string text = refusal.what();
    report["because"] = text.substr(0, text.find(". "));
  }
  return report;
}

}  // namespace

Json inspect_datasets(const SurveyRequest& request, Store& store, Format& format) {
  Json files = Json::array();
  ClueFinder clues(request);
  const std::vector<std::string> paths = expand_files(request.files, request, store).paths;
  for (const std::string& path : paths) {
    look_ahead(format, &path - paths.data(), paths.size(),
               [&](std::size_t index) { return paths[index]; });
    const std::unique_ptr<File> file = format.open(path, "");
    Json datasets = Json::array();
    const std::vector<std::string> names = file->array_paths();
    for (const std::string& name : names) {
      look_ahead(*file, &name - names.data(), names.size(),
                 [&](std::size_t index) { return names[index]; });
      try {
        datasets.push_back(dataset_report(*file, name, format));
      } catch (const DataError& error) {
        datasets.push_back({{"name", name}, {"reader", nullptr}, {"error", error.what()}});
      }
    }
    Json report{{"path", path}, {"bytes", file->known().stamp.bytes}};
    clues.add_clues(*file, names, datasets, report);
    report["datasets"] =
        std::move(datasets);  // last, since an object that grows copies its members
    files.push_back(std::move(report));
  }
  return files;
}

}  // namespace stoker
