find_library(DEFLATE_LIBRARY deflate REQUIRED)
pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

stoker_program(bare-loop
               SOURCES bare_loop/loop.cpp bare_loop/main.cpp bare_loop/rows.cpp bare_loop/samples.cpp
               PRIVATE ${DEFLATE_LIBRARY} PkgConfig::liburing Threads::Threads)
target_compile_options(bare-loop PRIVATE -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(bare-loop PRIVATE -mavx2)
endif()

stoker_program(claims SOURCES claims.cpp PRIVATE stoker_common)
