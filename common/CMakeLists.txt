stoker_library(stoker_common
  SOURCES
    error.cpp
    text.cpp
    os/cpus.cpp
    os/process.cpp
    os/socket.cpp
    os/vector_level.cpp
    plan/budget.cpp
    plan/permutation.cpp
    plan/plan.cpp
    plan/planner.cpp
    plan/pooling.cpp
    plan/sample_order.cpp
    plan/schedule.cpp
    protocol/documents.cpp
    protocol/rpc.cpp
    shm/board.cpp
    shm/control.cpp
    shm/doorbell.cpp
    shm/segment.cpp
    shm/work.cpp
    shm/worker_slot.cpp
    spec/dtype.cpp
    spec/json_reader.cpp
    spec/stream_spec.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE Boost::headers)
set_source_files_properties(plan/permutation.cpp PROPERTIES COMPILE_OPTIONS -O3)
