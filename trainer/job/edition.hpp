// A run keeps the meanings that its job's words had when it began.
#pragma once

#include <cstdint>
#include <filesystem>

#include "common/spec/json_fwd.hpp"

namespace stoker::trainer {

// In the first, a compiled Huber loss without "delta" had 1, and a model's optimizer started
// afresh. A derived stream without "rows" had its parent's if its "files" were spelt the same, and
// otherwise every row. Of a file's conventions only netCDF's packing was followed, files joined by
// position, and "sort" and "channel_axis" needed no saying.
enum class Edition : std::uint8_t { kFirst = 1, kCurrent = 2 };

// Of the run whose checkpoint is in `output`, if one can be read.
Edition edition_of_run(const std::filesystem::path& output);

// The job of `file`, with each derived stream's "rows" as it must be said today.
Json with_rows_said(Json job, const std::filesystem::path& file, Edition edition);

// Gives each Huber loss of a model's "compile_config" the first edition's "delta", if it has none.
void say_first_delta(Json& settings);

}  // namespace stoker::trainer
