pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

stoker_program(bare-loop SOURCES bare_loop.cpp PRIVATE PkgConfig::liburing Threads::Threads)
