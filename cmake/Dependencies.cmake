# Libraries that more than one folder uses. scripts/install-dependencies and environment.yml have
# their packages.
set(how_to_install "Run scripts/install-dependencies, or activate the environment of environment.yml.")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "Stoker needs GCC 12 or later. Name one in CXX. ${how_to_install}")
endif()
include(${CMAKE_CURRENT_LIST_DIR}/Conda.cmake)
find_package(CLI11 QUIET)
if(NOT CLI11_FOUND)
  message(FATAL_ERROR "Stoker's libraries are missing. ${how_to_install}")
endif()
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/asio.hpp REQUIRED)  # its CMake package comes only with its libraries
find_package(cereal REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)  # older packages have no pkg-config file
if(STOKER_SYSTEM_LIBRARIES)
  find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
  pkg_check_modules(blosc2 IMPORTED_TARGET blosc2)
  if(blosc2_FOUND)
    add_library(Blosc2::Blosc2 ALIAS PkgConfig::blosc2)
  endif()
else()
  include(${CMAKE_CURRENT_LIST_DIR}/CarriedLibraries.cmake)
endif()

set(STOKER_FMT fmt::fmt)
set(STOKER_SPDLOG spdlog::spdlog)
if(STOKER_PORTABLE)
  # Each binary has a libstdc++ to itself, so no shared library may take or throw its types.
  set(STOKER_FMT fmt::fmt-header-only)
  set(STOKER_SPDLOG spdlog::spdlog_header_only)
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,libstdc++.a,--as-needed)
  set(CMAKE_CXX_STANDARD_LIBRARIES -lgcc)  # an old libgcc_s can't convert half floats
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()
