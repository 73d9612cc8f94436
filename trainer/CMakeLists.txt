find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET GLOBAL libzip)
# Not find_package(dnnl): Debian's demands OpenCL's headers, for a GPU runtime that isn't used here.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

# From the programs' directory, in the build tree as when installed.
set(module_directory ../lib/stoker)
foreach(part IN ITEMS graph ops device cpu cuda model check files keras)
  add_subdirectory(${part})
endforeach()

stoker_library(stoker_training
  SOURCES
    fit/early_stopping.cpp
    fit/plateau.cpp
    fit/progress_text.cpp
    fit/stop_signals.cpp
    job/edition.cpp
    job/epoch_keys.cpp
    job/job.cpp
    job/resolved_job.cpp
    job/trained_job.cpp
    results/checkpoint.cpp
    results/event_file.cpp
    results/event_log.cpp
    results/kept_models.cpp
    results/loss_curve.cpp
    results/output_directory.cpp
  PUBLIC stoker_check stoker_keras stoker_client)

stoker_library(stoker_ranks
  SOURCES
    ranks/enlist.cpp
    ranks/invitation.cpp
    ranks/link.cpp
    ranks/meeting.cpp
    ranks/network.cpp
    ranks/ranks.cpp
    ranks/tcp_ring.cpp
    ranks/watch.cpp
  PUBLIC stoker_training)
set_source_files_properties(ranks/tcp_ring.cpp PROPERTIES COMPILE_OPTIONS -O3)

stoker_program(stoker-trainer INSTALL
  SOURCES
    findings.cpp
    fit/checkpointer.cpp
    fit/epoch_series.cpp
    fit/feed.cpp
    fit/field_shapes.cpp
    fit/fit.cpp
    fit/history_review.cpp
    fit/job_folder.cpp
    fit/job_reporter.cpp
    fit/pass.cpp
    fit/queue_errands.cpp
    fit/resources.cpp
    fit/shared_job.cpp
    fit/scoring.cpp
    fit/service_link.cpp
    fit/stream_positions.cpp
    fit/target_fields.cpp
    inference_commands.cpp
    main.cpp
    results/companions.cpp
    results/prediction_file.cpp
    results/real_units.cpp
    train_command.cpp
  PRIVATE stoker_ranks CLI11::CLI11 ${DEFLATE_LIBRARY})

# The CUDA back end, if it can be built.
add_custom_target(gpu_module)
if(TARGET stoker_cuda)
  add_dependencies(gpu_module stoker_cuda)
endif()
