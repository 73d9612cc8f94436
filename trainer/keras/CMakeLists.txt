stoker_library(stoker_keras
  SOURCES
    architecture.cpp
    built_model.cpp
    call.cpp
    compile_settings.cpp
    constraints.cpp
    initializers.cpp
    layer.cpp
    layer_classes.cpp
    layer_order.cpp
    layers/activation_functions.cpp
    layers/activations.cpp
    layers/attention.cpp
    layers/axes.cpp
    layers/cells.cpp
    layers/convolution.cpp
    layers/dense.cpp
    layers/dropout.cpp
    layers/einsum.cpp
    layers/embedding.cpp
    layers/masks.cpp
    layers/merging.cpp
    layers/normalization.cpp
    layers/operands.cpp
    layers/operations.cpp
    layers/pooling.cpp
    layers/preprocessing.cpp
    layers/projections.cpp
    layers/recurrent.cpp
    layers/resizing.cpp
    layers/shaping.cpp
    layers/windows.cpp
    layers/wrappers.cpp
    measures.cpp
    model_source.cpp
    model_tracer.cpp
    model_writer.cpp
    optimizer_state.cpp
    optimizers.cpp
    options.cpp
    problems.cpp
    python_json.cpp
    schedules.cpp
    weight_file.cpp
    weight_groups.cpp
    wiring.cpp
  PUBLIC stoker_model stoker_trainer_files)
# Apart from the rest, so that none takes minutes to compile.
set_target_properties(stoker_keras PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources stoker_keras SOURCES)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP models)
list(FILTER sources INCLUDE REGEX "^layers/")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP layers)
list(FILTER sources INCLUDE REGEX "attention|cells|einsum|embedding|opera|projections|recurrent|wrappers")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP sequences)
