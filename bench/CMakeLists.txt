find_library(DEFLATE_LIBRARY deflate REQUIRED)
pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

stoker_program(bare-loop SOURCES bare_loop.cpp
               PRIVATE ${DEFLATE_LIBRARY} PkgConfig::liburing Threads::Threads)
target_compile_options(bare-loop PRIVATE -O3)

stoker_program(claims SOURCES claims.cpp PRIVATE stoker_common)
