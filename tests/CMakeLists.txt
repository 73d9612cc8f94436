find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

foreach(folder client common daemon loader_worker trainer)
  add_subdirectory(unit/${folder})
endforeach()
add_subdirectory(fuzz)
add_subdirectory(simulation)
add_subdirectory(support/faulty_disk)
