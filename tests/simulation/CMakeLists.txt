# The protocol's own sources, compiled again with seam/ in front of their include path.
set(protocol
  client/read_ahead.cpp common/shm/board.cpp common/shm/control.cpp common/shm/doorbell.cpp
  common/shm/worker_slot.cpp daemon/supervisor.cpp)
list(TRANSFORM protocol PREPEND ${PROJECT_SOURCE_DIR}/)
stoker_unit_test(simulation_test
  SOURCES scheduler.cpp simulation_test.cpp world.cpp ${protocol}
  PRIVATE stoker_client stoker_daemon)
target_include_directories(simulation_test BEFORE PRIVATE seam)
