find_package(OpenMP REQUIRED COMPONENTS CXX)

# Apart from the tests, so that its loops are optimised.
stoker_library(trainer_reference
  SOURCES
    reference/computation.cpp
    reference/evaluator.cpp
    reference/plain_steps.cpp
    reference/random_graph.cpp
    reference/random_window.cpp
  PUBLIC stoker_device stoker_ops)

stoker_unit_test(trainer_tests
  SOURCES
    backend_fixture.cpp
    checkpoint_test.cpp
    device_check_test.cpp
    function_test.cpp
    gradient_test.cpp
    job_test.cpp
    learner_test.cpp
    lowering_test.cpp
    ops_test.cpp
    optimizer_test.cpp
    plan_test.cpp
    product_test.cpp
    ranks_test.cpp
    ring_test.cpp
    score_test.cpp
    small_networks.cpp
    training_rules_test.cpp
    transfer_test.cpp
    window_test.cpp
    wiring_test.cpp
  PRIVATE trainer_reference stoker_ranks OpenMP::OpenMP_CXX)
if(TARGET stoker_cuda)
  add_dependencies(trainer_tests stoker_cuda)
  target_compile_definitions(trainer_tests PRIVATE STOKER_HAS_CUDA_MODULE)
endif()
