stoker_library(stoker_model
  SOURCES
    counted_scores.cpp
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
