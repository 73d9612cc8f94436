find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/unit/trainer/CMakeLists.txt)
  add_subdirectory(unit/trainer)
endif()
