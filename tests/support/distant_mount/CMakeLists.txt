pkg_check_modules(FUSE IMPORTED_TARGET fuse3)
if(FUSE_FOUND)
  stoker_program(distant-mount SOURCES main.cpp PRIVATE PkgConfig::FUSE Threads::Threads)
endif()
