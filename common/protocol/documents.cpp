#include "common/protocol/documents.hpp"

#include <nlohmann/json.hpp>

#include "common/protocol/encoding.hpp"
#include "common/protocol/python_host.hpp"

namespace stoker {

void serialize(auto& archive, SampleSummary& samples) {
  archive(samples.count, samples.first_row, samples.end_row, samples.window, samples.runs,
          samples.most_breaks, samples.is_weighted, samples.hash, samples.centres, samples.series);
}

void serialize(auto& archive, PoolPlan& pools) {
  archive(pools.cache_bytes, pools.cache_parts, pools.count, pools.samples, pools.rows, pools.runs,
          pools.bytes, pools.parts, pools.phase, pools.block_rows, pools.least_block_samples,
          pools.mixing, pools.leading_field, pools.region, pools.box_cost, pools.carries_over,
          pools.carried_rows);
}

void serialize(auto& archive, Plan& plan) {
  archive(plan.order, plan.seed, plan.samples, plan.batch_size, plan.drop_last, plan.rank,
          plan.sharer, plan.world_size, plan.pad, plan.steps_per_epoch, plan.fields, plan.pools,
          plan.workers, plan.prefetch, plan.buffers, plan.buffer_bytes, plan.mappable_bytes,
          plan.disk_bytes, plan.memory_bytes, plan.patch, plan.validity_fields, plan.batch_parts,
          plan.bytes_staged_together, plan.distant_bytes);
}

void serialize(auto& archive, HostCommand& command) {
  archive(command.program, command.arguments, command.environment);
}

// As CBOR, since names of files and datasets need not be UTF-8.
void write_json(int segment, const Json& json) {
  write_document(segment, Json::to_cbor(json));
}

Json read_json(int segment) {
  const Mapping mapping(segment);
  const auto document = document_in(mapping);
  return Json::from_cbor(document.data(), document.data() + document.size());
}

void write_request(int segment, const SurveyRequest& request) {
  write_encoded(segment, request);
}

SurveyRequest read_request(int segment) {
  return read_encoded<SurveyRequest>(segment);
}

void write_plan(int segment, const Plan& plan) {
  write_encoded(segment, plan);
}

std::string encode_plan(const Plan& plan) {
  return encode(plan);
}

Plan read_plan(int segment) {
  return read_encoded<Plan>(segment);
}

void write_survey(int segment, const Survey& survey) {
  write_encoded(segment, survey);
}

Survey read_survey(int segment) {
  return read_encoded<Survey>(segment);
}

void write_identities(int segment, const Identities& identities) {
  write_encoded(segment, identities);
}

Identities read_identities(int segment) {
  return read_encoded<Identities>(segment);
}

void write_host_command(int segment, const HostCommand& command) {
  write_encoded(segment, command);
}

HostCommand read_host_command(int segment) {
  return read_encoded<HostCommand>(segment);
}

}  // namespace stoker
