#include "common/protocol/documents.hpp"

#include <nlohmann/json.hpp>

#include "common/shm/segment.hpp"

namespace stoker {

// NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE, which before 3.12 doesn't serve ordered_json.
#define STOKER_DEFINE_JSON(Type, ...)                                          \
  static void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {    \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))   \
  }                                                                            \
  static void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {  \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__)) \
  }

// NOLINTBEGIN(bugprone-macro-parentheses)
STOKER_DEFINE_JSON(FieldSurvey, name, dataset, dtype, shape, chunk_rows, chunk_bytes,
                   row_cost_bytes, needs_decoding, dataset_keys)
STOKER_DEFINE_JSON(Survey, files, fields, rows, file_bytes, catalog_bytes, indexed_chunks,
                   indexed_datasets)
STOKER_DEFINE_JSON(Conversion, from, to, has_arithmetic, scale, offset)
STOKER_DEFINE_JSON(FieldPlan, name, conversion, shape, access, pool_offset, buffer_offset)
STOKER_DEFINE_JSON(PoolPlan, cache_bytes, cache_parts, count, rows, bytes, parts, block_rows,
                   mixing, leading_field)
STOKER_DEFINE_JSON(Plan, order, seed, samples, batch_size, drop_last, steps_per_epoch, fields,
                   pools, workers, prefetch, buffers, buffer_bytes, mappable_bytes, disk_bytes,
                   memory_bytes, decodes_per_byte, warnings)
// NOLINTEND(bugprone-macro-parentheses)

// As CBOR, since names of files and datasets need not be UTF-8.
void write_json(int segment, const Json& json) {
  write_document(segment, Json::to_cbor(json));
}

Json read_json(int segment) {
  const Mapping mapping(segment);
  const auto document = document_in(mapping);
  return Json::from_cbor(document.data(), document.data() + document.size());
}

void write_spec(int segment, const StreamSpec& spec) {
  write_json(segment, {{"keys", stream_spec_json(spec)}, {"directory", spec.directory.string()}});
}

StreamSpec read_spec(int segment) {
  const Json json = read_json(segment);
  return parse_stream_spec(JsonValue(json.at("keys"), ""), json.at("directory").get<std::string>());
}

void write_plan(int segment, const Plan& plan) {
  write_json(segment, plan);
}

Plan read_plan(int segment) {
  return read_json(segment).get<Plan>();
}

void write_survey(int segment, const Survey& survey) {
  write_json(segment, survey);
}

Survey read_survey(int segment) {
  return read_json(segment).get<Survey>();
}

}  // namespace stoker
