stoker_library(stoker_check
  SOURCES
    capture_trial.cpp
    device_check.cpp
    kernel_trial.cpp
    library_setup.cpp
    library_trial.cpp
    rounding_bound.cpp
    seeded_data.cpp
    step_identity.cpp
    upload_trial.cpp
  PUBLIC stoker_model stoker_cpu)
