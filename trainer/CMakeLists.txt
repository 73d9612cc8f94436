find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET GLOBAL libzip)
# Not find_package(dnnl): Debian's demands OpenCL's headers, for a GPU runtime that isn't used here.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

# From the programs' directory, in the build tree as when installed.
set(module_directory ../lib/stoker)
include(cuda.cmake)

stoker_library(stoker_backends
  SOURCES
    cpu/compute_threads.cpp
    cpu/cpu_backend.cpp
    cpu/dnnl_operations.cpp
    cpu/kernel_loops.cpp
    device/cuda_module.cpp
    device/pip_libraries.cpp
  PUBLIC stoker_common
  PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_include_directories(stoker_backends SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_compile_definitions(stoker_backends PRIVATE STOKER_CUDA_MODULE="${module_directory}/cuda.so")
# What lets the loops be vectorised. None of them changes a result.
set_source_files_properties(cpu/kernel_loops.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;$<$<CXX_COMPILER_ID:GNU>:-funswitch-loops>")
if(TARGET stoker_cuda)
  add_dependencies(stoker_backends stoker_cuda)
endif()

stoker_library(stoker_training
  SOURCES
    check/device_check.cpp
    check/layer_trial.cpp
    check/step_trials.cpp
    check/trial.cpp
    files/atomic_file.cpp
    files/folder.cpp
    files/hdf5_file.cpp
    files/zip_archive.cpp
    fit/early_stopping.cpp
    fit/learner.cpp
    fit/plateau.cpp
    fit/progress_text.cpp
    fit/stop_signals.cpp
    job/edition.cpp
    job/epoch_keys.cpp
    job/job.cpp
    job/resolved_job.cpp
    job/trained_job.cpp
    keras/activations.cpp
    keras/architecture.cpp
    keras/built_model.cpp
    keras/compile_settings.cpp
    keras/initializers.cpp
    keras/layer.cpp
    keras/layer_classes.cpp
    keras/layer_order.cpp
    keras/measures.cpp
    keras/model_source.cpp
    keras/model_writer.cpp
    keras/optimizer_state.cpp
    keras/optimizers.cpp
    keras/options.cpp
    keras/problems.cpp
    keras/recurrent_layers.cpp
    keras/regularizing_layers.cpp
    keras/schedules.cpp
    keras/shaping_layers.cpp
    keras/weight_file.cpp
    keras/windows.cpp
    model/counted_scores.cpp
    model/elementwise.cpp
    model/footprint.cpp
    model/gradient_plan.cpp
    model/graph.cpp
    model/initializer.cpp
    model/network.cpp
    model/normalization.cpp
    model/objective.cpp
    model/operations.cpp
    model/optimizer.cpp
    model/pooling.cpp
    model/recurrence.cpp
    model/scoreboard.cpp
    results/checkpoint.cpp
    results/event_file.cpp
    results/event_log.cpp
    results/kept_models.cpp
    results/loss_curve.cpp
    results/output_directory.cpp
  PUBLIC stoker_backends stoker_client
  PRIVATE HDF5::HDF5 PkgConfig::LIBZIP)

stoker_program(stoker-trainer INSTALL
  SOURCES
    fit/checkpointer.cpp
    fit/epoch_series.cpp
    fit/feed.cpp
    fit/field_shapes.cpp
    fit/fit.cpp
    fit/history_review.cpp
    fit/job_folder.cpp
    fit/job_reporter.cpp
    fit/pass.cpp
    fit/resources.cpp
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
  PRIVATE stoker_training CLI11::CLI11 ${DEFLATE_LIBRARY})
