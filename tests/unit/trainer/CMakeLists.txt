stoker_unit_test(trainer_tests
  SOURCES
    backend_fixture.cpp
    checkpoint_test.cpp
    conformance_kernel_test.cpp
    conformance_layer_test.cpp
    conformance_operation_test.cpp
    conformance_optimizer_test.cpp
    gradient_test.cpp
    job_test.cpp
    training_rules_test.cpp
  PRIVATE stoker_training)
if(TARGET stoker_cuda)
  target_compile_definitions(trainer_tests PRIVATE STOKER_HAS_CUDA_MODULE)
endif()
