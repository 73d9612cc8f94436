#include "loader_worker/survey/inspector.hpp"

#include <nlohmann/json.hpp>

#include "loader_worker/format/hdf5/dataset.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/number_type.hpp"
#include "loader_worker/survey/file_list.hpp"

namespace stoker {
namespace {

Json dataset_report(const Hdf5File& file, const std::string& name) {
  const Handle dataset = file.open_dataset(name);
  const Handle type(H5Dget_type(dataset.get()));
  const bool is_records = !numbers_in(type.get()) && !numeric_members(type.get()).empty();
  FieldSpec field{.decode = Decode::kRaw};
  if (is_records) field.members = {numeric_members(type.get()).front()};
  const DatasetFacts facts = examine_dataset(dataset.get(), field);
  Json report{{"name", name},
              {"shape", facts.dims},
              {"dtype", type_name(type.get())},
              {"layout", facts.storage},
              {"chunks", facts.chunk.empty() ? Json() : Json(facts.chunk)},
              {"filters", facts.filters},
              {"bytes", saturating_product(element_count(facts.dims), H5Tget_size(type.get()))},
              {"stored_bytes", H5Dget_storage_size(dataset.get())},
              {"reader", nullptr}};
  rethrow_driver_failure();
  if (is_records) report["members"] = numeric_members(type.get());
  if (!facts.layout) {
    report["because"] = facts.refusal.substr(0, facts.refusal.find(". "));
  } else if (facts.layout->route == Route::kLibrary) {
    report["reader"] = "libhdf5";
    report["because"] = facts.why_library;
  } else {
    report["reader"] = "direct";
  }
  return report;
}

}  // namespace

Json inspect_datasets(const StreamSpec& spec, Pulse& pulse) {
  Json files = Json::array();
  for (const std::string& path : expand_files(spec.files, spec.directory, pulse)) {
    const Hdf5File file(path, pulse);
    Json datasets = Json::array();
    for (const std::string& name : file.dataset_names()) {
      try {
        datasets.push_back(dataset_report(file, name));
      } catch (const DataError& error) {
        datasets.push_back({{"name", name}, {"reader", nullptr}, {"error", error.what()}});
      }
    }
    files.push_back({{"path", path},
                     {"bytes", file_holding(file.id()).stamp().bytes},
                     {"datasets", std::move(datasets)}});
  }
  return files;
}

}  // namespace stoker
