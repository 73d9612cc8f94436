stoker_unit_test(worker_test
  SOURCES copy_test.cpp fake_files.cpp piece_test.cpp read_path_test.cpp way_chooser_test.cpp
  PRIVATE stoker_distant stoker_steps stoker_survey)
