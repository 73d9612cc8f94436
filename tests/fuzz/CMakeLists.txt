stoker_library(fuzz_harness SOURCES harness.cpp PUBLIC stoker_codec stoker_npy)

stoker_unit_test(fuzz_replay_test SOURCES replay_test.cpp PRIVATE fuzz_harness)
target_compile_definitions(fuzz_replay_test
  PRIVATE STOKER_FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")

# The "fuzz" preset, which scripts/fuzz uses.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "fuzzer-no-link")
  file(GLOB targets RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/seeds CONFIGURE_DEPENDS seeds/*)
  foreach(target ${targets})
    stoker_program(fuzz-${target} SOURCES fuzzer.cpp PRIVATE fuzz_harness -fsanitize=fuzzer)
    target_compile_definitions(fuzz-${target} PRIVATE STOKER_FUZZ_TARGET="${target}")
  endforeach()
endif()
