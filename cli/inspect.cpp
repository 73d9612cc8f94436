#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/preview.hpp"
#include "cli/table.hpp"
#include "client/opening/inspection.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostListedDatasets = 60;
constexpr std::size_t kMostListedOmissions = 20;

TableRow dataset_row(const Json& dataset) {
  if (dataset.contains("error")) return {dataset.value("name", ""), dataset.value("error", "")};
  const auto filters = dataset.at("filters").get<std::vector<std::string>>();
  const auto stored = dataset.at("stored_bytes").get<double>();
  std::string filter_text = filters.empty() ? "none" : fmt::format("{}", fmt::join(filters, ", "));
  if (!filters.empty() && stored > 0)
    filter_text += fmt::format(" ({:.1f}x)", dataset.at("bytes").get<double>() / stored);
  std::string reader = dataset.at("reader").is_null() ? "none" : dataset.value("reader", "");
  if (dataset.contains("because")) reader += ": " + dataset.value("because", "");
  if (reader == "direct" && dataset.contains("needs_ragged")) reader += R"(, with "ragged")";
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

// With spaces, as people write it. JSON's own escapes keep a name from driving the terminal.
std::string on_one_line(const Json& value) {
  if (!value.is_structured()) {
    const std::string text = dump_json(value);
    return printable(text) == text ? text
                                   : value.dump(-1, ' ', true, Json::error_handler_t::replace);
  }
  std::vector<std::string> items;
  for (const auto& item : value.items())
    items.push_back((value.is_object() ? on_one_line(item.key()) + ": " : "") +
                    on_one_line(item.value()));
  return fmt::format(fmt::runtime(value.is_object() ? "{{{}}}" : "[{}]"), fmt::join(items, ", "));
}

// A line for each key, and for each field.
std::string keys_text(const Json& keys, const std::string& indent = "") {
  std::vector<std::string> lines;
  for (const auto& [key, value] : keys.items()) {
    const bool has_lines = indent.empty() && key == "fields" && value.is_object();
    lines.push_back(fmt::format("{}  {}: {}", indent, on_one_line(key),
                                has_lines ? keys_text(value, "  ") : on_one_line(value)));
  }
  return fmt::format("{{\n{}\n{}}}", fmt::join(lines, ",\n"), indent);
}

void print_keys(const Json& report) {
  fmt::print("keys: a sample is {}\n{}\n", printable(report.value("keys_sample", "")),
             keys_text(report.at("keys")));
  fmt::print(
      "They can be a job's \"train\". In Python: "
      "stoker.Loader(**stoker.inspect(files)[\"keys\"])\n");
  const Json& left_out = report.at("keys_leave_out");
  std::vector<TableRow> rows;
  for (const Json& each : left_out) {
    if (rows.size() == kMostListedOmissions) {
      rows.push_back({fmt::format("and {} more, which --json lists",
                                  format_count(left_out.size() - rows.size()))});
      break;
    }
    rows.push_back({each.value("name", ""), each.value("because", "")});
  }
  if (!rows.empty()) fmt::print("they leave out:\n");
  print_table(rows);
}

void print_report(const Json& report, bool prefers_found_keys) {
  for (const Json& file : report.at("files")) print_file(file);
  const Json& plan = report.at("plan");
  const std::string refusal = report.value("no_plan_because", "");
  if (prefers_found_keys) {
    print_keys(report);
    const Json& found = report.at("keys_plan");
    print_plan(found);
    if (plan.is_null() || (plan.at("samples") == found.at("samples") &&
                           plan.at("fields").size() == found.at("fields").size()))
      return;
    return fmt::print("without those keys: {} of {}\n", counted(plan.at("samples"), "sample"),
                      counted(plan.at("fields").size(), "field"));
  }
  plan.is_null() ? fmt::print("no plan: {}\n", printable(refusal)) : print_plan(plan);
  if (report.contains("keys_plan")) print_keys(report);
  if (const std::string why = report.value("no_keys_because", refusal); why != refusal)
    fmt::print("no keys: {}\n", printable(why));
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

void run_inspect(const StreamArguments& arguments, const std::optional<std::string>& preview,
                 bool as_json) {
  const StreamSpec spec = stream_spec_from(arguments);
  if (preview) check_preview_path(*preview);
  const std::shared_ptr<DaemonLink> daemon = DaemonLink::open();
  const Json report = inspect_files(daemon, spec);
  // A job says for itself what it reads.
  const bool prefers_found_keys = !arguments.is_job() && !report.value("keys", Json()).is_null();
  as_json ? fmt::print("{}\n", dump_json(report, 2)) : print_report(report, prefers_found_keys);
  if (!preview) return;
  std::fflush(stdout);
  const std::size_t drawn = write_preview(
      daemon, prefers_found_keys ? with_found_keys(spec, report.at("keys")) : spec, *preview);
  if (!as_json) fmt::print("drew {} in {}\n", counted(drawn, "sample"), printable(*preview));
}

}  // namespace stoker
