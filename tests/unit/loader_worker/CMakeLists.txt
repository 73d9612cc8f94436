stoker_unit_test(worker_test SOURCES copy_test.cpp piece_test.cpp PRIVATE stoker_steps)
