stoker_unit_test(common_test
  SOURCES board_test.cpp diagnosis_test.cpp permutation_test.cpp planner_test.cpp sampling_test.cpp stream_spec_test.cpp
  PRIVATE stoker_common)
