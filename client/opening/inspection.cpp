#include "client/opening/inspection.hpp"

#include <nlohmann/json.hpp>

#include "client/opening/opening.hpp"
#include "common/protocol/documents.hpp"

namespace stoker {

Json inspect_files(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec,
                   StreamOptions options) {
  Crew crew(std::move(daemon), spec, std::move(options));
  start_surveying(crew, spec);
  crew.run(WorkKind::kInspect);
  Json report{{"files", read_json(crew.segment(kReportSegment))}};
  try {
    report["plan"] = plan_report(open_stream(crew, spec, Measuring::kSkip).plan);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kSpec && error.kind() != ErrorKind::kData) throw;
    report["plan"] = nullptr;
    report["no_plan_because"] = error.what();
  }
  return report;
}

Json plan_report(const Plan& plan) {
  Json fields = Json::object();
  for (const FieldPlan& field : plan.delivered()) {
    add_new_member(fields, field.name,
                   {{"shape", field.shape},
                    {"dtype", std::string(dtype_name(field.dtype))},
                    {"reader", field.needs_library ? "libhdf5" : "direct"},
                    {"access", std::string(access_name(field.access))}});
  }
  return {{"name", std::string(plan_name(plan))},
          {"samples", plan.samples.count},
          {"batch_size", plan.batch_size},
          {"fields", fields},
          {"decodes_per_byte", plan.decodes_per_byte},
          {"mixing", plan.order == Order::kPooled ? Json(plan.pools.mixing) : Json()},
          {"workers", plan.workers},
          {"prefetch", plan.prefetch},
          {"memory", plan.memory_bytes},
          {"warnings", plan.warnings}};
}

}  // namespace stoker
