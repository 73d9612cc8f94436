# A fused multiply-add rounds once, so it would give other bits than a processor without one.
set(EXACT_VECTOR_CODE -O3 -ffp-contract=off -fno-trapping-math)

foreach(folder codec values store distant array format/hdf5 format/npy format/any convention read survey steps)
  add_subdirectory(${folder})
endforeach()

stoker_program(stoker-worker INSTALL
  SOURCES findings.cpp main.cpp tasks.cpp
  PRIVATE stoker_any_format stoker_distant stoker_steps stoker_survey)
