#include "trainer/results/checkpoint.hpp"

#include <gmock/gmock.h>

#include <cstdlib>

#include "common/error.hpp"
#include "trainer/files/atomic_file.hpp"
#include "trainer/files/hdf5_file.hpp"
#include "trainer/files/zip_archive.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

Parameters parameters_with(const Shape& kernel) {
  const Initializer random{Initializer::Distribution::kUniform, 0, 1};
  Parameters parameters;
  parameters.add({"layers/dense/vars/0", kernel, random});
  parameters.add({"layers/dense/vars/1", {3}, random});
  return parameters;
}

class SavedFiles : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = (fs::temp_directory_path() / "stoker-test-XXXXXX").string();
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    directory_ = pattern;
    path_ = directory_ / OutputDirectory::kCheckpoint;
  }
  void TearDown() override { fs::remove_all(directory_); }

  void save() { write_atomically(path_, checkpoint_bytes(saved_, parameters_, identity_, "{}")); }
  std::string reading_failure() {
    return failure_of([&] { read_checkpoint(path_, parameters_, identity_); });
  }

  fs::path directory_;
  fs::path path_;
  Parameters parameters_ = parameters_with({2, 3});
  RunIdentity identity_{{"train.batch_size", "32"}};
  Checkpoint saved_{{parameters_.initial_weights(1),
                     {{"momenta", parameters_.initial_weights(2)},
                      {"velocities", parameters_.initial_weights(3)}},
                     77},
                    {{"loss", {0.1, 1.0 / 3}}},
                    parameters_.initial_weights(4),
                    {{7, 200, {1e-300, 2.0 / 3}}, R"({"next_batch": 21})"},
                    {{1, 32, {0.7, 3}}, R"({"next_batch": 5})"}};
};

TEST_F(SavedFiles, ACheckpointComesBackBitForBit) {
  save();
  const Checkpoint read = read_checkpoint(path_, parameters_, identity_);
  EXPECT_EQ(read.learned.weights, saved_.learned.weights);
  EXPECT_EQ(read.learned.slots, saved_.learned.slots);
  EXPECT_EQ(read.learned.iterations, 77);
  EXPECT_EQ(read.history, saved_.history);
  EXPECT_EQ(read.best_weights, saved_.best_weights);
  EXPECT_EQ(read.train.sums, saved_.train.sums);
  EXPECT_EQ(read.train.stream_state, saved_.train.stream_state);
  EXPECT_EQ(read.validation.sums, saved_.validation.sums);
  EXPECT_EQ(read.place(), (Place{2, 7, 1}));
  EXPECT_EQ(std::distance(fs::directory_iterator(directory_), {}), 1);
}

TEST_F(SavedFiles, ACheckpointHasTheDocumentedLayout) {
  save();
  const Hdf5File file = Hdf5File::open(path_);
  EXPECT_EQ(file.read_integer("format_version"), 2);
  EXPECT_THAT(file.read_text("train/sums"), HasSubstr(R"("steps":7)"));
  EXPECT_THAT(file.read_text("validation/stream_state"), HasSubstr("next_batch"));
  EXPECT_EQ(file.read_integer("optimizer/iterations"), 77);
  EXPECT_THAT(file.read_text("identity"), HasSubstr(R"("train.batch_size": "32")"));
  EXPECT_THAT(file.read_text("history"), HasSubstr(R"("loss": [)"));
  for (const std::string group :
       {"weights", "best_weights", "optimizer/momenta", "optimizer/velocities"}) {
    EXPECT_EQ(file.shape(group + "/layers/dense/vars/0"), (Shape{2, 3})) << group;
  }
}

TEST_F(SavedFiles, ANewerCheckpointIsRefusedWhateverElseItHolds) {
  Hdf5File file = Hdf5File::create("newer");
  file.write_integer("format_version", kCheckpointVersion + 1);
  write_atomically(path_, file.bytes());
  EXPECT_THAT(reading_failure(), HasSubstr("Resume with a newer Stoker"));
}

TEST_F(SavedFiles, AnotherRunsCheckpointIsRefused) {
  save();
  parameters_ = parameters_with({3, 2});
  EXPECT_THAT(reading_failure(), HasSubstr("is (2, 3), but the model needs (3, 2)"));
  identity_["train.batch_size"] = "64";
  EXPECT_THAT(reading_failure(), HasSubstr(R"("train.batch_size" has changed)"));
  EXPECT_THAT(reading_failure(), HasSubstr("from 32 to 64"));
}

TEST_F(SavedFiles, ATruncatedCheckpointIsRefused) {
  save();
  for (const std::uintmax_t size : {fs::file_size(path_) / 2, std::uintmax_t{0}}) {
    fs::resize_file(path_, size);
    EXPECT_THAT(reading_failure(), HasSubstr("not a readable HDF5 file"));
  }
}

TEST_F(SavedFiles, AFailedWriteLeavesTheOldFile) {
  save();
  fs::create_directory(directory_ / ".checkpoint.h5.partial");
  EXPECT_THAT(failure_of([&] { write_atomically(path_, "new"); }), HasSubstr("cannot write"));
  EXPECT_EQ(reading_failure(), "no failure");
}

TEST_F(SavedFiles, AnArchiveWithAChangedByteIsRefused) {
  std::string bytes = make_zip(std::array{ZipMember{"member", "some weights"}});
  write_atomically(path_, bytes);
  EXPECT_EQ(ZipArchive(path_).read("member", 12), "some weights");
  EXPECT_EQ(ZipArchive(path_).read("other", 12), std::nullopt);
  bytes.at(bytes.find("weights")) = 'h';
  write_atomically(path_, bytes);
  EXPECT_THAT(failure_of([&] { ZipArchive(path_).read("member", 12); }), HasSubstr("CRC"));
}

TEST_F(SavedFiles, OneTrainerAtATimeHasAnOutputDirectory) {
  {
    OutputDirectory first(directory_, EarlierRun::kRefuse);
    EXPECT_THAT(first.claim(), testing::IsEmpty());
    save();
    EXPECT_THAT(failure_of([&] { OutputDirectory(directory_, EarlierRun::kOverwrite).claim(); }),
                HasSubstr("another trainer"));
  }
  EXPECT_THAT(OutputDirectory(directory_, EarlierRun::kResume).claim(),
              testing::ElementsAre(path_));
}

TEST_F(SavedFiles, ARunThatReplacesAnotherLeavesItsCheckpointUntilItHasResults) {
  write_atomically(path_, "old");
  OutputDirectory output(directory_, EarlierRun::kOverwrite);
  EXPECT_THAT(output.claim(), testing::IsEmpty());
  output.write_checkpoint("new", {});
  EXPECT_EQ(read_whole_file(path_), "old");
  output.results_are_whole();
  EXPECT_EQ(read_whole_file(path_), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(directory_), {}), 1);
}

TEST_F(SavedFiles, ResultsThatCameWhileTheDataOpenedAreNotReplaced) {
  OutputDirectory late(directory_ / "out", EarlierRun::kOverwrite);
  fs::create_directory(directory_ / "out");
  write_atomically(directory_ / "out" / OutputDirectory::kModel, "precious");
  EXPECT_THAT(failure_of([&] { late.claim(); }), HasSubstr("already holds"));
}

TEST_F(SavedFiles, ResumingDoesNotReplaceAModelThatHasNoCheckpoint) {
  write_atomically(directory_ / OutputDirectory::kModel, "precious");
  EXPECT_THAT(failure_of([&] { OutputDirectory(directory_, EarlierRun::kResume).claim(); }),
              HasSubstr("no checkpoint to resume"));
}

}  // namespace
}  // namespace stoker::trainer
