stoker_library(stoker_array
  SOURCES catalog.cpp catalog_hash.cpp element_type.cpp grid.cpp layout.cpp
  PUBLIC stoker_codec stoker_store stoker_values)
