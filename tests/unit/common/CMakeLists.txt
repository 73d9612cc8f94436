stoker_unit_test(common_test
  SOURCES
    board_test.cpp
    diagnosis_test.cpp
    labels_test.cpp
    permutation_test.cpp
    planner_test.cpp
    row_set_test.cpp
    sampling_test.cpp
    split_test.cpp
    stream_spec_test.cpp
  PRIVATE stoker_common)
