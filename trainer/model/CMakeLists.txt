stoker_library(stoker_model
  SOURCES
    batch_mixing.cpp
    counted_scores.cpp
    exchanges.cpp
    initializer.cpp
    learner.cpp
    network.cpp
    objective.cpp
    optimizer.cpp
    parameters.cpp
    scores.cpp
    step.cpp
    tallies.cpp
  PUBLIC stoker_ops stoker_device)
