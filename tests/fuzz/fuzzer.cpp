// libFuzzer's entry, compiled once for each target.
#include <cstdint>

#include "tests/fuzz/harness.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  stoker::fuzz(STOKER_FUZZ_TARGET, std::as_bytes(std::span(data, size)));
  return 0;
}
