// faulty-disk FILE DIRECTORY shows FILE as DIRECTORY/data.h5 through FUSE, in a mount namespace of
// its own, until its input ends. Each line of input sets how it treats reads from then on:
//
//   FAULT FIRST_BYTE END_BYTE TIMES    FAULT is none, hang, fail, delay, throttle or refuse-direct
//
// The FAULT "dead" hangs each read, opening, lookup and stat, and has the kernel forget the file's
// status. It answers each line, and its start, with "ready". It prints "struck PID" for each faulty
// request.
#define FUSE_USE_VERSION 31

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <iterator>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace {

constexpr fuse_ino_t kFileInode = 2;
constexpr double kCacheSeconds = 3600;
constexpr std::chrono::milliseconds kDelay{1000};  // more than a worker's first deadline
constexpr std::chrono::milliseconds kThrottle{30};

struct Fault {
  std::string name;
  off_t first = 0;
  off_t end = 0;
  long times = 0;
};

struct Disk {
  std::string bytes;
  std::mutex mutex;
  Fault fault;
};

Disk& disk_of(fuse_req_t request) {
  return *static_cast<Disk*>(fuse_req_userdata(request));
}

bool strikes(fuse_req_t request, std::string_view name, off_t first, off_t end) {
  Disk& disk = disk_of(request);
  const std::scoped_lock lock(disk.mutex);
  Fault& fault = disk.fault;
  if (fault.name != name || fault.times == 0 || end <= fault.first || first >= fault.end)
    return false;
  --fault.times;
  std::cout << "struck " << fuse_req_ctx(request)->pid << '\n' << std::flush;
  return true;
}

struct stat status_of(fuse_req_t request, fuse_ino_t inode) {
  struct stat status{};
  status.st_ino = inode;
  status.st_mode = inode == kFileInode ? S_IFREG | 0444 : S_IFDIR | 0555;
  status.st_nlink = 1;
  status.st_size = std::ssize(disk_of(request).bytes);
  return status;
}

// The reader then waits in the request itself, where not even SIGKILL ends it.
void make_reads_synchronous(void* /*disk*/, fuse_conn_info* connection) {
  connection->want &= ~(FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_AUTO_INVAL_DATA);
}

void look_up(fuse_req_t request, fuse_ino_t /*parent*/, const char* name) {
  if (strikes(request, "dead", 0, 1)) return;
  const fuse_entry_param entry{.ino = std::string_view(name) == "data.h5" ? kFileInode : 0,
                               .attr = status_of(request, kFileInode),
                               .attr_timeout = kCacheSeconds,
                               .entry_timeout = kCacheSeconds};
  fuse_reply_entry(request, &entry);
}

void get_status(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
  if (strikes(request, "dead", 0, 1)) return;
  const struct stat status = status_of(request, inode);
  fuse_reply_attr(request, &status, kCacheSeconds);
}

void open_file(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* file) {
  if (strikes(request, "dead", 0, 1)) return;
  file->keep_cache = 1;
  if ((file->flags & O_DIRECT) != 0 && strikes(request, "refuse-direct", 0, 1)) {
    fuse_reply_err(request, EINVAL);
  } else {
    fuse_reply_open(request, file);
  }
}

void read_file(fuse_req_t request, fuse_ino_t /*inode*/, std::size_t size, off_t offset,
               fuse_file_info* /*file*/) {
  const std::string_view all = disk_of(request).bytes;
  const std::string_view bytes = all.substr(std::min<std::size_t>(offset, all.size()), size);
  const off_t end = offset + std::ssize(bytes);
  if (strikes(request, "hang", offset, end) || strikes(request, "dead", 0, 1)) return;
  if (strikes(request, "fail", offset, end)) {
    fuse_reply_err(request, EIO);
  } else if (const bool is_long = strikes(request, "delay", offset, end);
             is_long || strikes(request, "throttle", offset, end)) {
    std::thread([request, bytes, is_long] {
      std::this_thread::sleep_for(is_long ? kDelay : kThrottle);
      fuse_reply_buf(request, bytes.data(), bytes.size());
    }).detach();
  } else {
    fuse_reply_buf(request, bytes.data(), bytes.size());
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  Disk disk;
  std::ifstream file(arguments[1], std::ios::binary);
  disk.bytes.assign(std::istreambuf_iterator<char>(file), {});

  if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) != 0) {
    std::perror("can't make a mount namespace");
    return 1;
  }
  const fuse_lowlevel_ops operations{.init = make_reads_synchronous,
                                     .lookup = look_up,
                                     .getattr = get_status,
                                     .open = open_file,
                                     .read = read_file};
  fuse_args options{.argc = 1, .argv = arguments};
  fuse_session* session = fuse_session_new(&options, &operations, sizeof operations, &disk);
  if (session == nullptr || fuse_session_mount(session, arguments[2]) != 0) return 1;
  std::thread(fuse_session_loop, session).detach();

  std::cin.tie(nullptr);
  Fault next;
  do {
    if (next.name == "dead") {
      for (const fuse_ino_t inode : {fuse_ino_t{FUSE_ROOT_ID}, kFileInode})
        fuse_lowlevel_notify_inval_inode(session, inode, -1, 0);
    }
    const std::scoped_lock lock(disk.mutex);
    disk.fault = next;
    std::cout << "ready\n" << std::flush;
  } while (std::cin >> next.name >> next.first >> next.end >> next.times);
  _exit(0);  // which ends the namespace, and every read that hangs
}
