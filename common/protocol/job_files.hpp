// The files in a submitted job's directory.
#pragma once

namespace stoker {

inline constexpr const char* kJobRecordFile = "record.json";  // the daemon's
inline constexpr const char* kJobTextFile = "job.json";       // the job file, as it was submitted
inline constexpr const char* kJobLogFile = "log";
// The rest are the trainer's own. docs/service.md says what they are for.
inline constexpr const char* kJobLockFile = "lock";
inline constexpr const char* kJobClaimingFile = "claiming";
inline constexpr const char* kJobClaimedFile = "claimed";
inline constexpr const char* kJobDigestsFile = "checkpoints";
inline constexpr const char* kJobModelFile = "model";

}  // namespace stoker
