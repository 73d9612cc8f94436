# conda's compiler has its own glibc and libstdc++, which the system's libraries don't fit. With it,
# only those of its environment are found, whether or not that has been activated.
get_filename_component(conda_prefix ${CMAKE_CXX_COMPILER}/../.. ABSOLUTE)
if(EXISTS ${conda_prefix}/conda-meta)
  file(GLOB conda_sysroot ${conda_prefix}/*-conda-linux-gnu/sysroot/usr)
  list(APPEND CMAKE_PREFIX_PATH ${conda_prefix} ${conda_sysroot})
  list(APPEND CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
  set_property(GLOBAL PROPERTY FIND_LIBRARY_USE_LIB64_PATHS ON)
  set(ENV{PKG_CONFIG_LIBDIR} ${conda_prefix}/lib/pkgconfig:${conda_prefix}/share/pkgconfig)
  set(STOKER_WITH_CONDA ON)
endif()
