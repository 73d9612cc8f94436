// distant-mount SOURCE DIRECTORY SECONDS BYTES_PER_SECOND REQUESTS DIRECT shows the files of SOURCE
// in DIRECTORY through FUSE, in a mount namespace of its own, until its input ends. Every request
// takes SECONDS, and reads share one link. The kernel may have so many REQUESTS in the background,
// and DIRECT is 1 to forbid it the page cache. Attributes are good for a second, as is libfuse's
// default, and a file's pages go whenever it is opened.
//
// It answers each line, and its start, with its counts: opens without O_DIRECT and with it, reads,
// their bytes, and the most reads that were in flight since the last answer.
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
#include <condition_variable>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr double kAttributeSeconds = 1;

struct Server {
  fs::path source;
  Seconds latency{};
  double bytes_per_second = 0;
  unsigned most_requests = 0;
  bool is_direct = false;

  std::vector<fs::path> paths;  // by inode; only the session's thread uses these two
  std::map<fs::path, fuse_ino_t> inodes;

  std::mutex mutex;  // of all below
  std::condition_variable has_news;
  std::multimap<Clock::time_point, std::function<void()>> replies;
  Clock::time_point link_free;
  std::uint64_t opens = 0;
  std::uint64_t direct_opens = 0;
  std::uint64_t reads = 0;
  std::uint64_t bytes = 0;
  std::uint64_t in_flight = 0;
  std::uint64_t most_in_flight = 0;
};

Server& server_of(fuse_req_t request) {
  return *static_cast<Server*>(fuse_req_userdata(request));
}

void reply_later(fuse_req_t request, std::function<void()> reply, std::size_t bytes = 0) {
  Server& server = server_of(request);
  const auto ticks = [](Seconds time) { return std::chrono::duration_cast<Clock::duration>(time); };
  const std::scoped_lock lock(server.mutex);
  Clock::time_point due = Clock::now() + ticks(server.latency);
  if (bytes > 0) {
    due = std::max(due, server.link_free) +
          ticks(Seconds(static_cast<double>(bytes) / server.bytes_per_second));
    server.link_free = due;
  }
  const auto added = server.replies.emplace(due, std::move(reply));
  if (added == server.replies.begin()) server.has_news.notify_one();
}

[[noreturn]] void send_replies(Server& server) {
  // Waking for each reply would take much of a core from whoever is measured.
  constexpr std::chrono::microseconds kSlack{200};
  std::unique_lock lock(server.mutex);
  for (;;) {
    if (server.replies.empty()) {
      server.has_news.wait(lock);
    } else if (const auto due = server.replies.begin()->first; due > Clock::now()) {
      server.has_news.wait_until(lock, due + kSlack);
    } else {
      const auto reply = server.replies.extract(server.replies.begin());
      lock.unlock();
      reply.mapped()();
      lock.lock();
    }
  }
}

void reply_error_later(fuse_req_t request, int code) {
  reply_later(request, [=] { fuse_reply_err(request, code); });
}

std::optional<fuse_entry_param> entry_of(Server& server, const fs::path& path) {
  fuse_entry_param entry{.attr_timeout = kAttributeSeconds, .entry_timeout = kAttributeSeconds};
  if (stat(path.c_str(), &entry.attr) != 0) return std::nullopt;
  const auto [known, is_new] = server.inodes.try_emplace(path, server.paths.size());
  if (is_new) server.paths.push_back(path);
  entry.ino = entry.attr.st_ino = known->second;
  return entry;
}

void set_up(void* server, fuse_conn_info* connection) {
  connection->max_background = static_cast<Server*>(server)->most_requests;
  connection->congestion_threshold = connection->max_background;
  connection->want &= ~(FUSE_CAP_SPLICE_READ | FUSE_CAP_AUTO_INVAL_DATA);
}

void look_up(fuse_req_t request, fuse_ino_t parent, const char* name) {
  Server& server = server_of(request);
  const std::optional<fuse_entry_param> entry = entry_of(server, server.paths[parent] / name);
  if (!entry) return reply_error_later(request, errno);
  reply_later(request, [=] { fuse_reply_entry(request, &*entry); });
}

void get_status(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
  struct stat status{};
  if (stat(server_of(request).paths[inode].c_str(), &status) != 0)
    return reply_error_later(request, errno);
  status.st_ino = inode;
  reply_later(request, [=] { fuse_reply_attr(request, &status, kAttributeSeconds); });
}

// With attributes, as NFS lists. Under this libfuse, the kernel would look new names up one by one.
void list_directory(fuse_req_t request, fuse_ino_t inode, std::size_t size, off_t offset,
                    fuse_file_info* /*file*/) {
  Server& server = server_of(request);
  std::vector<fs::path> paths(fs::directory_iterator(server.paths[inode]), {});
  std::ranges::sort(paths);
  std::string page(size, '\0');
  std::size_t used = 0;
  for (off_t next = offset; next < std::ssize(paths); ++next) {
    const std::optional<fuse_entry_param> entry = entry_of(server, paths[next]);
    if (!entry) continue;
    const std::size_t bytes =
        fuse_add_direntry_plus(request, page.data() + used, size - used,
                               paths[next].filename().c_str(), &*entry, next + 1);
    if (bytes > size - used) break;
    used += bytes;
  }
  reply_later(request, [=] { fuse_reply_buf(request, page.data(), used); });
}

void open_file(fuse_req_t request, fuse_ino_t inode, fuse_file_info* file) {
  Server& server = server_of(request);
  const int descriptor = open(server.paths[inode].c_str(), O_RDONLY);
  if (descriptor < 0) return reply_error_later(request, errno);
  file->fh = descriptor;
  file->direct_io = server.is_direct ? 1 : 0;
  reply_later(request, [&server, request, opened = *file] {
    {
      const std::scoped_lock lock(server.mutex);
      ++((opened.flags & O_DIRECT) != 0 ? server.direct_opens : server.opens);
    }
    if (fuse_reply_open(request, &opened) != 0) close(static_cast<int>(opened.fh));
  });
}

void read_file(fuse_req_t request, fuse_ino_t /*inode*/, std::size_t size, off_t offset,
               fuse_file_info* file) {
  Server& server = server_of(request);
  {
    const std::scoped_lock lock(server.mutex);
    ++server.reads;
    server.bytes += size;
    server.most_in_flight = std::max(server.most_in_flight, ++server.in_flight);
  }
  const auto reply = [&server, request, size, offset, descriptor = static_cast<int>(file->fh)] {
    static std::vector<char> bytes;
    bytes.resize(std::max(bytes.size(), size));
    const ssize_t count = pread(descriptor, bytes.data(), size, offset);
    {
      const std::scoped_lock lock(server.mutex);
      --server.in_flight;
    }
    if (count < 0)
      fuse_reply_err(request, errno);
    else
      fuse_reply_buf(request, bytes.data(), count);
  };
  reply_later(request, reply, size);
}

void flush_file(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* /*file*/) {
  reply_error_later(request, 0);
}

void release_file(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* file) {
  close(static_cast<int>(file->fh));
  fuse_reply_err(request, 0);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 7) return 2;
  Server server{.source = fs::absolute(arguments[1]),
                .latency = Seconds(std::stod(arguments[3])),
                .bytes_per_second = std::stod(arguments[4]),
                .most_requests = static_cast<unsigned>(std::stoul(arguments[5])),
                .is_direct = arguments[6][0] == '1'};
  server.paths = {"", server.source};

  if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) != 0) {
    std::perror("can't make a mount namespace");
    return 1;
  }
  const fuse_lowlevel_ops operations{.init = set_up,
                                     .lookup = look_up,
                                     .getattr = get_status,
                                     .open = open_file,
                                     .read = read_file,
                                     .flush = flush_file,
                                     .release = release_file,
                                     .readdirplus = list_directory};
  fuse_args options{.argc = 1, .argv = arguments};
  fuse_session* session = fuse_session_new(&options, &operations, sizeof operations, &server);
  if (session == nullptr || fuse_session_mount(session, arguments[2]) != 0) return 1;
  std::thread(fuse_session_loop, session).detach();
  std::thread(send_replies, std::ref(server)).detach();

  std::cin.tie(nullptr);
  std::string line;
  do {
    const std::scoped_lock lock(server.mutex);
    std::cout << server.opens << ' ' << server.direct_opens << ' ' << server.reads << ' '
              << server.bytes << ' ' << std::exchange(server.most_in_flight, server.in_flight)
              << '\n'
              << std::flush;
  } while (std::getline(std::cin, line));
  _exit(0);  // which ends the namespace
}
