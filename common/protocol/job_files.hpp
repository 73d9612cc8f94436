// The files in a submitted job's directory.
#pragma once

namespace stoker {

inline constexpr const char* kJobRecordFile = "record.json";  // the daemon's
inline constexpr const char* kJobTextFile = "job.json";       // the job file, as it was submitted
inline constexpr const char* kJobLogFile = "log";
// The trainer's own. It holds a lock on the first while it lives. The second says that "output" is
// this job's now, to be resumed whatever the job's first start had to do with it.
inline constexpr const char* kJobLockFile = "lock";
inline constexpr const char* kJobClaimedFile = "claimed";

}  // namespace stoker
