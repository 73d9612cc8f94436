stoker_unit_test(daemon_test
  SOURCES job_queue_test.cpp job_supervisor_test.cpp placement_test.cpp python_deadlines_test.cpp
          status_test.cpp supervisor_test.cpp tuner_test.cpp
  PRIVATE stoker_control)
