stoker_library(stoker_jobs
  SOURCES
    job_queue.cpp
    job_record.cpp
    job_store.cpp
    job_supervisor.cpp
    jobs.cpp
    submitted_job.cpp
  PUBLIC stoker_host)
