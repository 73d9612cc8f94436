#pragma once

#include <hdf5.h>

#include <functional>
#include <string>
#include <vector>

#include "common/shm/pulse.hpp"

namespace stoker {

// The files besides its own from which libhdf5 reads a dataset. One that is missing is a DataError
// that starts with `subject`: libhdf5 itself would fill in its values without a word. `on_source`
// sees each source of a virtual dataset.
std::vector<std::string> other_files_of(hid_t dataset, const std::string& subject, Pulse& pulse,
                                        const std::function<void(hid_t)>& on_source = {});

// For when take_short_lzf_chunk() is true after a read of `dataset`. Throws a DataError unless its
// filters, or those of a source, explain that.
void refuse_short_chunks(hid_t dataset, const std::string& subject, Pulse& pulse);

}  // namespace stoker
