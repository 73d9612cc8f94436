find_package(spdlog REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

stoker_library(stoker_daemon
  SOURCES
    conversation.cpp
    core_ledger.cpp
    cores.cpp
    job_record.cpp
    job_store.cpp
    job_supervisor.cpp
    jobs.cpp
    log.cpp
    methods.cpp
    metrics.cpp
    placement.cpp
    registry.cpp
    server.cpp
    submitted_job.cpp
    supervised_stream.cpp
    supervisor.cpp
    systemd.cpp
    topology.cpp
    tuner.cpp
    worker_processes.cpp
  PUBLIC stoker_common
  PRIVATE Boost::headers PkgConfig::hwloc spdlog::spdlog)

stoker_program(stokerd INSTALL SOURCES main.cpp PRIVATE stoker_daemon CLI11::CLI11)
