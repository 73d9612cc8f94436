find_package(spdlog REQUIRED)

stoker_library(stoker_host
  SOURCES
    log.cpp
    systemd.cpp
  PUBLIC stoker_common
  PRIVATE spdlog::spdlog)
