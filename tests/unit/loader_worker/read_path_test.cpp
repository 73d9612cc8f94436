// From the survey to rows in memory, over a fake store and format.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "common/protocol/documents.hpp"
#include "loader_worker/survey/indexer.hpp"
#include "loader_worker/survey/surveyor.hpp"
#include "tests/unit/loader_worker/fake_files.hpp"

namespace stoker {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

struct Worker {
  Worker() { setenv("STOKER_CACHE", "off", /*overwrite=*/1); }

  Surveyor surveyor() {
    return Surveyor({catalog.get(), report.get(), findings.get(), -1}, files, files, pulse);
  }

  Survey begin(const char* keys, Seconds patience = Seconds(1e9)) {
    const Json json = Json::parse(keys);
    surveyor().begin(survey_request(parse_stream_spec(JsonValue(json, ""), "/")), patience);
    return read_survey(report.get());
  }

  // Of the first field.
  template <typename Value>
  std::vector<Value> read(const Survey& survey, const std::vector<RowRun>& runs,
                          std::uint32_t shares = 1) {
    const Catalog opened(catalog.get());
    const Plan plan;
    std::vector<ChunkEntry> index(survey.indexed_chunks);
    ArrayReader arrays(opened, files, files, [](RowRange) { return true; });
    Chunks chunks(opened, index, files.fetcher(opened.files(), plan), arrays, pulse);
    RowReader reader(chunks);
    Indexer indexer(opened, index, plan, arrays, pulse);
    is_index_trusted = true;
    for (std::uint32_t part = 0; part < shares; ++part)
      is_index_trusted &= indexer.build({.part = part, .parts = shares}, reader);
    is_index_trusted &= indexer.check({}, reader);
    files.fetched.clear();
    const FieldSurvey& field = survey.fields[0];
    std::vector<Value> values(runs.back().end_place() * field.row_bytes() / sizeof(Value));
    for (std::uint32_t part = 0; part < shares; ++part) {
      reader.add({0, field.dtype, reinterpret_cast<std::byte*>(values.data())}, runs,
                 {part, shares});
      reader.finish();
    }
    return values;
  }

  FakeFiles files;
  std::unique_ptr<ControlBlock> control = std::make_unique<ControlBlock>();
  Pulse pulse{control->board, control->workers[0]};
  Descriptor catalog = create_growing_segment();
  Descriptor report = create_growing_segment();
  Descriptor findings = create_growing_segment();
  bool is_index_trusted = false;
};

std::vector<std::int32_t> counting(std::uint64_t first, std::uint64_t count) {
  std::vector<std::int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(ReadPath, GivesAnyRowsOfAnyLayoutsHoweverTheWorkIsShared) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Worker worker;
    const std::uint64_t width = 1 + random() % 9;
    std::uint64_t rows = 0;
    for (const char* path : {"/a", "/b", "/c"}) {
      const Shape dims{1 + random() % 30, width};
      const Shape chunk = random() % 3 > 0 ? Shape{1 + random() % 12, 1 + random() % 9} : Shape{};
      FakeTable& table =
          worker.files.add(path, "x", dims, chunk, static_cast<std::int32_t>(rows * width));
      if (chunk.empty() && random() % 2 == 0) table.facts.storage = Storage::kCompact;
      rows += dims[0];
    }
    std::vector<RowRun> runs(1 + random() % 4);
    std::vector<std::int32_t> expected;
    for (RowRun& run : runs) {
      run.first_row = random() % rows;
      run.rows = 1 + random() % (rows - run.first_row);
      run.place = expected.size() / width;
      std::ranges::copy(counting(run.first_row * width, run.rows * width),
                        std::back_inserter(expected));
    }
    const Survey survey = worker.begin(R"({"files": "*"})");
    ASSERT_EQ(worker.read<std::int32_t>(survey, runs, 1 + random() % 4), expected) << trial;
    ASSERT_TRUE(worker.is_index_trusted);
  }
}

TEST(ReadPath, FetchesOnlyTheBytesOfTheWantedRows) {
  Worker worker;
  worker.files.add("/a", "x", {100, 10}, {20, 10});
  worker.read<std::int32_t>(worker.begin(R"({"files": "a"})"), {{25, 2, 0}});
  ASSERT_EQ(worker.files.fetched.size(), 1);
  EXPECT_EQ(worker.files.fetched[0].bytes, 80);
}

TEST(ReadPath, LeavesToTheFormatAnArrayWhoseChunksAreNotWhereItSays) {
  Worker worker;
  auto& chunks = worker.files.add("/a", "x", {6, 2}, {2, 2}).chunks;
  std::swap(chunks[{2, 0}], chunks[{4, 0}]);
  EXPECT_EQ(worker.read<std::int32_t>(worker.begin(R"({"files": "a"})"), {{0, 6, 0}}),
            counting(0, 12));
  EXPECT_FALSE(worker.is_index_trusted);
}

TEST(ReadPath, RefusesAChunkThatWasNeverWrittenOrLiesBeyondItsFile) {
  Worker worker;
  auto& chunks = worker.files.add("/a", "x", {6, 2}, {2, 2}).chunks;
  const auto read = [&] {
    worker.read<std::int32_t>(worker.begin(R"({"files": "a"})"), {{0, 6, 0}});
  };
  chunks[{2, 0}].address = 1000;
  EXPECT_THAT(read, ThrowsMessage<DataError>(HasSubstr("place or size is impossible")));
  chunks.erase({2, 0});
  EXPECT_THAT(read, ThrowsMessage<DataError>(HasSubstr("never written at row 2")));
}

TEST(ReadPath, UnpacksEachFileByItsOwnAttributes) {
  Worker worker;
  worker.files.add("/a", "x", {1, 2}, {}, 4).attributes = {{"scale_factor", {{0.5}}}};
  worker.files.add("/b", "x", {1, 2}, {}, 4).attributes = {{"missing_value", {{4}}}};
  const Survey survey = worker.begin(R"({"files": "*", "fields": {"x": {"decode": "cf"}}})");
  ASSERT_EQ(survey.fields[0].dtype, DType::kFloat64);
  EXPECT_THAT(worker.read<double>(survey, {{0, 2, 0}}), ElementsAre(2, 2.5, testing::IsNan(), 5));
}

TEST(Survey, OpensEachFileOnceForAllItsFields) {
  Worker worker;
  for (const char* path : {"/a", "/b"}) {
    for (const char* name : {"x", "y", "z"}) worker.files.add(path, name, {3, 2});
  }
  const Survey survey = worker.begin(R"({"files": "*", "fields": ["x", "y"], "rows": "z"})");
  EXPECT_THAT(worker.files.openings, ElementsAre(Pair("/a", 1), Pair("/b", 1)));
  EXPECT_THAT(survey.series_starts, ElementsAre(3));
}

TEST(Survey, InSharesFindsWhatOneWorkerDoesAndRepeatsNoFinishedShare) {
  Worker worker;
  for (int file = 0; file < 40; ++file)
    worker.files.add("/" + std::to_string(file), "x", {2, 1}, {1, 1}, 2 * file);
  const char* keys = R"({"files": "*", "fields": ["x"], "sort": "numeric"})";
  const Survey alone = worker.begin(keys);

  worker.files.openings.clear();
  const std::uint32_t shares = worker.begin(keys, Seconds(0)).shares_to_do;
  ASSERT_EQ(shares, 40);
  for (std::uint32_t turn = 2 * shares; turn-- > 0;)
    worker.surveyor().do_share({.part = turn % shares, .parts = shares});
  worker.surveyor().merge();
  EXPECT_THAT(worker.files.openings, Each(Pair(testing::_, 1)));
  const Survey shared = read_survey(worker.report.get());
  EXPECT_EQ(shared.fields[0].fingerprint, alone.fields[0].fingerprint);
  EXPECT_EQ(worker.read<std::int32_t>(shared, {{0, 80, 0}}), counting(0, 80));
}

TEST(Survey, SharesOutTheMatchesOfOneFile) {
  Worker worker;
  for (int match = 0; match < 1600; ++match)
    worker.files.add("/a", "s" + std::to_string(match), {1, 1}, {}, match);
  const char* keys = R"({"files": "a", "fields": ["s*"], "sort": "numeric"})";
  const std::uint64_t fingerprint = worker.begin(keys).fields[0].fingerprint;
  ASSERT_EQ(worker.begin(keys, Seconds(0)).shares_to_do, 3);
  for (const std::uint32_t part : {2, 0, 1}) worker.surveyor().do_share({.part = part, .parts = 3});
  worker.surveyor().merge();
  const Survey survey = read_survey(worker.report.get());
  EXPECT_EQ(survey.fields[0].fingerprint, fingerprint);
  EXPECT_EQ(worker.read<std::int32_t>(survey, {{0, 1600, 0}}), counting(0, 1600));
}

TEST(Survey, FindsThatTwoFilesDisagreeThoughAThirdSaysNothing) {
  Worker worker;
  worker.files.add("/a", "x", {1, 1});
  worker.files.add("/b", "x", {1, 1}).attributes = {{"units", {.texts = {"K"}}}};
  worker.files.add("/c", "x", {1, 1}).attributes = {{"units", {.texts = {"m"}}}};
  EXPECT_THAT([&] { worker.begin(R"({"files": "*"})"); },
              ThrowsMessage<DataError>(HasSubstr(R"("m" as its units, but "K" in /b)")));
}

}  // namespace
}  // namespace stoker
