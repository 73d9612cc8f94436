#include "common/spec/stream_spec.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "common/arithmetic.hpp"
#include "common/error.hpp"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

StreamSpec parse(const std::string& keys) {
  const Json json = parse_json_text(R"({"files": "a.h5", )" + keys + "}", "job.json");
  return parse_stream_spec(JsonValue(json, ""), "/data");
}

TEST(StreamSpec, ReadsSizesAsPeopleWriteThem) {
  EXPECT_EQ(parse(R"("memory": "2GB")").memory_bytes, 2'000'000'000);
  EXPECT_EQ(parse(R"("memory": "2 GiB")").memory_bytes, 2 * kGiB);
  EXPECT_EQ(parse(R"("memory": "1.5g")").memory_bytes, 3 * kGiB / 2);
  EXPECT_EQ(parse(R"("memory": 1e9)").memory_bytes, 1'000'000'000);
  EXPECT_THROW(parse(R"("memory": "2 gallons")"), SpecError);
}

TEST(StreamSpec, TakesWholeNumbersWithAPointButNoFractions) {
  EXPECT_EQ(parse(R"("batch_size": 128.0)").batch_size, 128);
  EXPECT_THROW(parse(R"("batch_size": 1.5)"), SpecError);
  EXPECT_THROW(parse(R"("seed": -1)"), SpecError);
}

TEST(StreamSpec, ReadsCoresFromTextOrAList) {
  EXPECT_EQ(parse(R"("cpus": "2-4, 8")").cpus, (CpuList{2, 3, 4, 8}));
  EXPECT_EQ(parse(R"("cpus": [3, 1, 3])").cpus, (CpuList{1, 3}));
  EXPECT_THROW(parse(R"("cpus": "4-2")"), SpecError);
}

TEST(StreamSpec, RefusesARepeatedKeyAndPlacesASyntaxError) {
  EXPECT_THAT([] { parse(R"("files": "b.h5")"); },
              ThrowsMessage<SpecError>(HasSubstr("given twice")));
  EXPECT_THAT([] { parse("\n\"seed\" 1"); },
              ThrowsMessage<SpecError>(HasSubstr("line 2, column 8")));
}

TEST(StreamSpec, SurvivesItsOwnJson) {
  const Json json = stream_spec_json(parse(
      R"("fields": {"y": {"dataset": "Y", "scale": -1, "shape": [1], "dtype": "int8"}}, "shuffle": "pooled",
         "mixing": 4, "workers": 0, "cpus": "1", "hang_timeout": 2, "steps_per_epoch": 9)"));
  EXPECT_EQ(json["fields"]["y"]["scale"], -1);
  EXPECT_EQ(stream_spec_json(parse_stream_spec(JsonValue(json, ""), "/data")), json);
}

TEST(StreamSpec, ADerivedStreamInheritsAllButOrderAndMemory) {
  const Json keys{{"files", "b.h5"}};
  const StreamSpec derived = derive_stream_spec(
      parse(R"("batch_size": 5, "drop_last": true, "steps_per_epoch": 9, "memory": "9GiB")"),
      JsonValue(keys, ""));
  EXPECT_EQ(derived.batch_size, 5);
  EXPECT_EQ(derived.shuffle, Shuffle::kOff);
  EXPECT_FALSE(derived.drop_last || derived.steps_per_epoch);
  EXPECT_EQ(derived.memory_bytes, 2 * kGiB);
}

}  // namespace
}  // namespace stoker
