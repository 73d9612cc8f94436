# The code that touches each sample or value. All other code compiles in half the time at -O1, and
# runs about as fast.
set(STOKER_HOT_FOLDERS
  "bench|client/(hosted|running)|common|loader_worker/(array|codec|read|steps|store|values)|tests/stand_in|trainer/cpu")

# No target has the source root on its include path. It sees the folder that defines it and those of
# the libraries it links, so an include that breaks the layering in docs/architecture.md fails.
function(stoker_configure_target target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(CMAKE_BUILD_TYPE STREQUAL "Release" AND CMAKE_CXX_FLAGS_RELEASE MATCHES "-O[23]"
     AND NOT folder MATCHES "^(${STOKER_HOT_FOLDERS})$")
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  endif()
  string(REGEX REPLACE "^tests/.*" tests folder ${folder})
  string(REPLACE / - root_name ${folder})
  set(include_root ${PROJECT_BINARY_DIR}/include/${root_name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${include_root}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${include_root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${include_root})

  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND warnings -Wno-restrict)  # GCC 12 sees overlaps in plain std::string code
  endif()
  if(STOKER_WERROR)
    list(APPEND warnings -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  target_compile_definitions(${target} PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
endfunction()

function(stoker_library target)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${target} STATIC ${ARG_SOURCES})
  target_link_libraries(${target} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  stoker_configure_target(${target})
endfunction()

function(stoker_program target)
  cmake_parse_arguments(ARG "INSTALL" "" "SOURCES;PRIVATE" ${ARGN})
  add_executable(${target} ${ARG_SOURCES})
  target_link_libraries(${target} PRIVATE ${ARG_PRIVATE})
  stoker_configure_target(${target})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${STOKER_PROGRAM_RPATH})
  if(ARG_INSTALL)
    install(TARGETS ${target})
  endif()
endfunction()

function(stoker_unit_test target)
  cmake_parse_arguments(ARG "" "" "SOURCES;PRIVATE" ${ARGN})
  stoker_program(${target} SOURCES ${ARG_SOURCES}
                 PRIVATE ${ARG_PRIVATE} GTest::gmock GTest::gtest_main)
  # Optimising GoogleTest's macros would double the time that a test takes to compile.
  target_compile_options(${target} PRIVATE -O0)
  add_dependencies(unit_tests ${target})
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 120)
endfunction()
