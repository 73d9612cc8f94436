stoker_library(stoker_trainer_files
  SOURCES
    atomic_file.cpp
    folder.cpp
    hdf5_file.cpp
    zip_archive.cpp
  PUBLIC stoker_common
  PRIVATE HDF5::HDF5 PkgConfig::LIBZIP)
