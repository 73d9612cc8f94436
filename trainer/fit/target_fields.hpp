// Adds the targets to the stream of `stoker predict`, where the data has them.
#pragma once

#include "trainer/fit/job_reporter.hpp"
#include "trainer/job/trained_job.hpp"

namespace stoker::trainer {

// A target never changes which samples are predicted, nor stops them. So each arrives as float64,
// with NaN for gaps and padding and without "one_hot", and one whose stream would not open is left
// out. Each that is left with a `field` is then in `job.test` under that field's name.
void add_readable_targets(TrainedJob& trained, JobReporter& reporter);

}  // namespace stoker::trainer
