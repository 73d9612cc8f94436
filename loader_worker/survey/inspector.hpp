#pragma once

#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/array/format.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// The "files" of `stoker inspect --json`: every dataset, and how it would be read.
Json inspect_datasets(const SurveyRequest& request, Store& store, Format& format);

}  // namespace stoker
