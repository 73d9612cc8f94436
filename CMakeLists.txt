cmake_minimum_required(VERSION 3.22...3.31)
# Ubuntu 22.04 has a recent enough GCC, but not as its default.
find_program(default_compiler c++ NO_CACHE)
if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND EXISTS /usr/bin/g++-11
   AND EXISTS /usr/bin/g++-12 AND default_compiler MATCHES "^(/usr)?/(bin|lib)/")
  set(CMAKE_CXX_COMPILER /usr/bin/g++-12)
endif()
project(stoker VERSION 0.1.0 LANGUAGES C CXX)

option(STOKER_TESTS "Build the tests and benchmarks" ON)
option(STOKER_PYTHON "Build the Python package; needs nanobind" OFF)
option(STOKER_SYSTEM_LIBRARIES "Use the system's libhdf5 and c-blosc2, and fetch nothing" OFF)
option(STOKER_PORTABLE "Need no recent libstdc++ or libgcc_s at run time, as a wheel must" OFF)
option(STOKER_WERROR "Treat compiler warnings as errors" OFF)

# Most of a source's time goes on headers, so each target is compiled as one unit.
option(CMAKE_UNITY_BUILD "Compile each target's sources together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
# The programs find each other side by side, in the build tree as when installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Otherwise CMake pads the path with an empty entry, which loads libraries from the working directory.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(common)
add_subdirectory(client)
add_subdirectory(daemon)
add_subdirectory(loader_worker)
add_subdirectory(cli)
add_subdirectory(trainer)
if(STOKER_PYTHON)
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  add_subdirectory(systemd)
  include(cmake/Packages.cmake)
endif()

if(STOKER_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
