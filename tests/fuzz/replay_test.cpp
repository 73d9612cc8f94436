// Replays the fuzzers' seeds without libFuzzer. A seed's folder is named after its target.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "loader_worker/codec/codecs.hpp"
#include "tests/fuzz/harness.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

struct Seed {
  std::string target;
  std::string name;
  std::vector<std::byte> bytes;
};

std::vector<Seed> read_seeds() {
  std::vector<Seed> seeds;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(STOKER_FUZZ_SEEDS)) {
    if (!entry.is_regular_file()) continue;
    if (entry.path().parent_path().filename() == "blosc2" && !has_blosc2()) continue;
    std::vector<std::byte> bytes(entry.file_size());
    std::ifstream(entry.path(), std::ios::binary)
        .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    seeds.push_back({entry.path().parent_path().filename(), entry.path().filename(), bytes});
  }
  EXPECT_FALSE(seeds.empty());
  return seeds;
}

TEST(FuzzSeeds, DecodeUnlessNamedCorrupt) {
  for (const Seed& seed : read_seeds()) {
    EXPECT_EQ(fuzz(seed.target, seed.bytes), !seed.name.starts_with("corrupt"))
        << seed.target << "/" << seed.name;
  }
}

TEST(FuzzSeeds, AreRefusedOrDecodedInFullAfterAnyCutOrChangedByte) {
  for (Seed& seed : read_seeds()) {
    std::size_t refused = 0;
    for (std::size_t at = 0; at < seed.bytes.size(); ++at) {
      refused += fuzz(seed.target, std::span(seed.bytes).first(at)) ? 0 : 1;
      const std::byte sound = seed.bytes[at];
      for (const std::byte changed : {std::byte{0}, std::byte{0xff}, sound ^ std::byte{1}}) {
        seed.bytes[at] = changed;
        refused += fuzz(seed.target, seed.bytes) ? 0 : 1;
      }
      seed.bytes[at] = sound;
    }
    EXPECT_GT(refused, 0) << seed.target << "/" << seed.name;
  }
}

}  // namespace
}  // namespace stoker
