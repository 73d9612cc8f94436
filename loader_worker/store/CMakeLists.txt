pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

stoker_library(stoker_store
  SOURCES
    data_file.cpp file_fetcher.cpp file_store.cpp file_table.cpp method.cpp mount.cpp raw_file.cpp
    stamp.cpp uring_reader.cpp
  PUBLIC stoker_common PkgConfig::liburing)
