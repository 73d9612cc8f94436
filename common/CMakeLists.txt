pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

stoker_library(stoker_common
  SOURCES
    error.cpp
    row_set.cpp
    text.cpp
    os/cgroup.cpp
    os/cpus.cpp
    os/file_io.cpp
    os/marks.cpp
    os/process.cpp
    os/socket.cpp
    os/vector_level.cpp
    plan/block_line.cpp
    plan/budget.cpp
    plan/field_plan.cpp
    plan/labels.cpp
    plan/padding.cpp
    plan/parts.cpp
    plan/patch_order.cpp
    plan/patch_pooling.cpp
    plan/permutation.cpp
    plan/plan.cpp
    plan/planner.cpp
    plan/pooling.cpp
    plan/sample_map.cpp
    plan/sample_order.cpp
    plan/sample_table.cpp
    plan/schedule.cpp
    plan/shortcuts.cpp
    plan/split.cpp
    protocol/diagnosis.cpp
    protocol/documents.cpp
    protocol/findings.cpp
    protocol/job_needs.cpp
    protocol/repack_documents.cpp
    protocol/rpc.cpp
    protocol/status.cpp
    shm/board.cpp
    shm/control.cpp
    shm/doorbell.cpp
    shm/fence.cpp
    shm/joint_work.cpp
    shm/memo.cpp
    shm/parcel.cpp
    shm/segment.cpp
    shm/time_use.cpp
    shm/work.cpp
    shm/worker_slot.cpp
    spec/dtype.cpp
    spec/field_spec.cpp
    spec/json_parser.cpp
    spec/json_reader.cpp
    spec/listed_rows.cpp
    spec/ranks.cpp
    spec/sample_spec.cpp
    spec/special_numbers.cpp
    spec/stream_spec.cpp
    spec/surveyed_fields.cpp
    spec/values.cpp
    steps/steps.cpp
  PUBLIC cereal::cereal ${STOKER_FMT} nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::utf8proc rt)
target_include_directories(stoker_common SYSTEM PUBLIC ${BOOST_INCLUDE_DIR})
set_source_files_properties(plan/permutation.cpp PROPERTIES COMPILE_OPTIONS -O3)
