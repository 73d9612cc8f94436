#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "client/opening/inspection.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostListedDatasets = 60;

TableRow dataset_row(const Json& dataset) {
  if (dataset.contains("error")) return {dataset.value("name", ""), dataset.value("error", "")};
  const auto filters = dataset.at("filters").get<std::vector<std::string>>();
  const auto stored = dataset.at("stored_bytes").get<double>();
  std::string filter_text = filters.empty() ? "none" : fmt::format("{}", fmt::join(filters, ", "));
  if (!filters.empty() && stored > 0)
    filter_text += fmt::format(" ({:.1f}x)", dataset.at("bytes").get<double>() / stored);
  std::string reader = dataset.at("reader").is_null() ? "none" : dataset.value("reader", "");
  if (dataset.contains("because")) reader += ": " + dataset.value("because", "");
  return {dataset.value("name", ""),
          format_shape(dataset.at("shape").get<Shape>()),
          dataset.value("dtype", ""),
          dataset.at("chunks").is_null()
              ? dataset.value("layout", "")
              : "chunks of " + format_shape(dataset.at("chunks").get<Shape>()),
          filter_text,
          reader};
}

void print_file(const Json& file) {
  fmt::print("{} ({})\n", printable(file.value("path", "")),
             format_bytes(file.at("bytes").get<std::uint64_t>()));
  const Json& datasets = file.at("datasets");
  std::vector<TableRow> rows{{"dataset", "shape", "type", "layout", "filters", "reader"}};
  for (std::size_t index = 0; index < std::min(datasets.size(), kMostListedDatasets); ++index) {
    rows.push_back(dataset_row(datasets[index]));
  }
  if (datasets.size() > kMostListedDatasets) {
    rows.push_back({fmt::format("and {} more, which --json lists",
                                format_count(datasets.size() - kMostListedDatasets))});
  }
  print_table(datasets.empty() ? std::vector<TableRow>{{"no datasets"}} : rows);
}

}  // namespace

void print_plan(const Json& plan) {
  fmt::print("plan: {}; {} samples in batches of {}\n", plan.value("name", ""),
             format_count(plan.at("samples").get<std::uint64_t>()),
             format_count(plan.at("batch_size").get<std::uint64_t>()));
  std::vector<TableRow> rows;
  for (const auto& [name, field] : plan.at("fields").items()) {
    rows.push_back({name, format_shape(field.at("shape").get<Shape>()), field.value("dtype", ""),
                    field.value("access", "")});
  }
  if (rows.size() <= kMostListedDatasets) print_table(rows);
  fmt::print("  {:.1f} bytes are read or decoded for each one delivered\n",
             plan.value("decodes_per_byte", 1.0));
  if (!plan.at("mixing").is_null()) {
    fmt::print("  a batch is drawn from {} stretches of the data\n", plan.value("mixing", 0));
  }
  fmt::print("  workers: {}; batches kept ready: {}; memory: at most {}\n",
             plan.value("workers", 0), plan.value("prefetch", 0),
             format_bytes(plan.at("memory").get<std::uint64_t>()));
  for (const Json& warning : plan.at("warnings"))
    fmt::print("warning: {}\n", printable(warning.get<std::string>()));
}

void run_inspect(const StreamSpec& spec, bool as_json) {
  const Json report = inspect_files(DaemonLink::open(), spec);
  if (as_json) return fmt::print("{}\n", dump_json(report, 2));
  for (const Json& file : report.at("files")) print_file(file);
  if (report.at("plan").is_null()) {
    fmt::print("no plan: {}\n", printable(report.value("no_plan_because", "")));
  } else {
    print_plan(report.at("plan"));
  }
}

}  // namespace stoker
