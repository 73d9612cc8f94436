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

STOKER_DEFINE_JSON(DatasetRows, key, first_row, rows)
STOKER_DEFINE_JSON(FieldSurvey, name, dataset, dtype, shape, is_complex, is_unpacked, chunk_rows,
                   chunk_bytes, row_cost_bytes, needs_decoding, needs_library, files, datasets,
                   fingerprint)
STOKER_DEFINE_JSON(Survey, files, fields, rows, file_starts, file_bytes, catalog_bytes,
                   indexed_chunks, indexed_datasets, can_be_remembered)
STOKER_DEFINE_JSON(Conversion, from, to, fills_missing, fill, scales, scale, offset, mean,
                   deviation)
STOKER_DEFINE_JSON(FieldPlan, name, surveyed, row_values, stored_width, columns, first_step, steps,
                   refuses_missing, conversion, one_hot, product, dtype, shape, access, pool_offset,
                   buffer_offset)
STOKER_DEFINE_JSON(Window, length, stride, sampling_rate)
STOKER_DEFINE_JSON(SampleSummary, count, first_row, end_row, window, runs, most_breaks, is_weighted,
                   hash)
STOKER_DEFINE_JSON(PoolPlan, cache_bytes, cache_parts, count, samples, rows, runs, bytes, parts,
                   phase, block_rows, least_block_samples, mixing, leading_field)
STOKER_DEFINE_JSON(Plan, order, seed, samples, batch_size, drop_last, rank, world_size, pad,
                   steps_per_epoch, fields, pools, workers, prefetch, buffers, buffer_bytes,
                   mappable_bytes, disk_bytes, memory_bytes, decodes_per_byte, warnings)

// As CBOR, since names of files and datasets need not be UTF-8.
void write_json(int segment, const Json& json) {
  write_document(segment, Json::to_cbor(json));
}

Json read_json(int segment) {
  const Mapping mapping(segment);
  const auto document = document_in(mapping);
  return Json::from_cbor(document.data(), document.data() + document.size());
}

void write_spec(int segment, StreamSpec spec) {
  spec.samples.listed_rows.reset();  // it may be long, and workers have no use for it
  Json as_bytes = Json::array();
  for (const FieldSpec& field : spec.fields) as_bytes.push_back(field.as_bytes);
  write_json(segment, {{"keys", stream_spec_json(spec)},
                       {"directory", spec.directory.string()},
                       {"as_bytes", as_bytes}});
}

StreamSpec read_spec(int segment) {
  const Json json = read_json(segment);
  StreamSpec spec =
      parse_stream_spec(JsonValue(json.at("keys"), ""), json.at("directory").get<std::string>());
  for (std::size_t field = 0; field < spec.fields.size(); ++field)
    spec.fields[field].as_bytes = json.at("as_bytes").at(field);
  return spec;
}

void write_plan(int segment, const Plan& plan) {
  write_json(segment, plan);
}

std::string encode_plan(const Plan& plan) {
  const std::vector<std::uint8_t> bytes = Json::to_cbor(plan);
  return {bytes.begin(), bytes.end()};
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
