#include "common/protocol/repack_documents.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "common/protocol/documents.hpp"

namespace stoker {

Permutation RepackBrief::destinations(std::uint64_t rows) const {
  // Another order than a stream with the same seed has, or that stream would undo this one.
  constexpr std::uint64_t kRepackDomain = 0x72657061636b;
  return {rows, derive_key({kRepackDomain, *shuffle_seed})};
}

void write_repack_brief(int segment, const RepackBrief& brief) {
  write_json(segment, {{"input", brief.input},
                       {"output", brief.output},
                       {"memory", brief.memory_bytes},
                       {"seed", brief.shuffle_seed ? Json(*brief.shuffle_seed) : Json()},
                       {"fields", brief.fields}});
}

RepackBrief read_repack_brief(int segment) {
  const Json json = read_json(segment);
  RepackBrief brief{json.at("input"), json.at("output"), json.at("memory")};
  if (!json.at("seed").is_null()) brief.shuffle_seed = json.at("seed").get<std::uint64_t>();
  json.at("fields").get_to(brief.fields);
  return brief;
}

void write_skeleton(int segment, const Skeleton& skeleton) {
  Json vacancies = Json::array();
  for (const auto& [dataset, address, rows, row_bytes, band_bytes, is_shuffled] :
       skeleton.vacancies)
    vacancies.push_back(Json::array({dataset, address, rows, row_bytes, band_bytes, is_shuffled}));
  Json inputs = Json::array();
  for (const auto& [path, bytes, modified_ns] : skeleton.inputs)
    inputs.push_back(Json::array({path, bytes, modified_ns}));
  write_json(segment, {{"vacancies", std::move(vacancies)},
                       {"inputs", std::move(inputs)},
                       {"datasets", skeleton.datasets},
                       {"shuffled", skeleton.shuffled},
                       {"warnings", skeleton.warnings}});
}

Skeleton read_skeleton(int segment) {
  const Json json = read_json(segment);
  Skeleton skeleton{.datasets = json.at("datasets")};
  for (const Json& item : json.at("vacancies"))
    skeleton.vacancies.push_back(
        {item.at(0), item.at(1), item.at(2), item.at(3), item.at(4), item.at(5)});
  for (const Json& item : json.at("inputs"))
    skeleton.inputs.push_back({item.at(0), item.at(1), item.at(2)});
  json.at("shuffled").get_to(skeleton.shuffled);
  json.at("warnings").get_to(skeleton.warnings);
  return skeleton;
}

void throw_output_failure(const std::string& output, int code) {
  const bool is_full = code == ENOSPC || code == EDQUOT;
  throw Error(fmt::format("{}: can't be written ({}). {} another place with -o.", output,
                          std::strerror(code), is_full ? "Make room, or choose" : "Choose"));
}

}  // namespace stoker
