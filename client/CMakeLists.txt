foreach(folder link hosted running opening repack)
  add_subdirectory(${folder})
endforeach()

add_library(stoker_client INTERFACE)
target_link_libraries(stoker_client INTERFACE stoker_hosted stoker_repack)
