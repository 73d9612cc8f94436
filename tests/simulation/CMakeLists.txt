# The protocol's own sources, compiled again with seam/ in front of their include path.
set(protocol
  client/running/read_ahead.cpp common/shm/board.cpp common/shm/control.cpp common/shm/doorbell.cpp
  common/shm/worker_slot.cpp daemon/streams/supervisor.cpp)
list(TRANSFORM protocol PREPEND ${PROJECT_SOURCE_DIR}/)
# The linker can leave the libraries' copies out only if each is an object of its own.
set_source_files_properties(${protocol} TARGET_DIRECTORY stoker_running stoker_common stoker_streams
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
stoker_unit_test(simulation_test
  SOURCES scheduler.cpp simulation_test.cpp world.cpp ${protocol}
  PRIVATE stoker_running stoker_streams)
target_include_directories(simulation_test BEFORE PRIVATE seam)
