stoker_library(stoker_keras
  SOURCES
    architecture.cpp
    built_model.cpp
    compile_settings.cpp
    constraints.cpp
    initializers.cpp
    layer.cpp
    layer_classes.cpp
    layer_order.cpp
    layers/activation_functions.cpp
    layers/activations.cpp
    layers/axes.cpp
    layers/convolution.cpp
    layers/dense.cpp
    layers/dropout.cpp
    layers/merging.cpp
    layers/normalization.cpp
    layers/pooling.cpp
    layers/preprocessing.cpp
    layers/recurrent.cpp
    layers/resizing.cpp
    layers/shaping.cpp
    layers/windows.cpp
    measures.cpp
    model_source.cpp
    model_writer.cpp
    optimizer_state.cpp
    optimizers.cpp
    options.cpp
    problems.cpp
    schedules.cpp
    weight_file.cpp
  PUBLIC stoker_model stoker_trainer_files)
# Apart from the rest, so that neither takes minutes to compile.
set_target_properties(stoker_keras PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources stoker_keras SOURCES)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP models)
list(FILTER sources INCLUDE REGEX "^layers/")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP layers)
