stoker_unit_test(client_test
  SOURCES arena_test.cpp packed_batch_test.cpp read_ahead_test.cpp wake_pacer_test.cpp
  PRIVATE stoker_client)
