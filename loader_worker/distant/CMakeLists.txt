stoker_library(stoker_distant
  SOURCES
    block_cache.cpp
    cache_folder.cpp
    courier.cpp
    distant_fetcher.cpp
    distant_file.cpp
    distant_store.cpp
    io_threads.cpp
    read_window.cpp
    way_chooser.cpp
  PUBLIC stoker_store Threads::Threads
  PRIVATE ${DEFLATE_LIBRARY})
