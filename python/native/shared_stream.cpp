#include "python/native/shared_stream.hpp"

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/plan/schedule.hpp"
#include "python/native/gil.hpp"

namespace stoker {
namespace {

[[noreturn]] void throw_closed() {
  throw Error("this Loader is closed. Make a new one.");
}

}  // namespace

void SharedStream::Open::check_interruptions() const {
  if (!ReleasedGil::handle_signals()) throw Interrupted{};
  if (is_closed) throw_closed();
}

SharedStream::SharedStream(std::shared_ptr<DaemonLink> daemon, StreamSpec given,
                           const std::string& gpu)
    : given_(std::move(given)), open_(std::make_shared<Open>()) {
  open_->daemon = std::move(daemon);
  const ReleasedGil released;
  open_->stream = std::make_unique<Stream>(
      open_->daemon, given_,
      StreamOptions{.while_waiting = [open = open_.get()] { open->check_interruptions(); },
                    .gpu = gpu});
  given_.samples = open_->stream->spec().samples;  // with inherited `rows` settled
}

std::unique_ptr<SharedStream> SharedStream::derive(const Json& keys,
                                                   const std::optional<ListedRows>& rows,
                                                   const std::filesystem::path& directory) const {
  stream().refuse_forked_child();
  const JsonValue own(keys, "");
  const StreamSpec& resolved = stream().spec();
  StreamSpec parent = given_;
  if (parent.fields.empty()) {
    for (const FieldSpec& field : resolved.fields)
      parent.fields.push_back({field.name, field.dataset});
  }
  // The consumer may have left these cores since, and the two streams take turns anyway.
  if (!own.find("workers")) parent.cpus = resolved.cpus;
  StreamSpec derived = derive_stream_spec(parent, own);
  if (rows) derived.samples.listed_rows = rows;
  // A glob may match other files by now, and the working directory may have changed.
  if (!derived.samples.files_of_rows.empty()) derived.samples.files_of_rows = resolved.files;
  if (own.find("files")) {
    derived.directory = directory;
  } else {
    derived.files = resolved.files;
  }
  if (!own.find("fields")) {
    for (std::size_t index = 0; index < derived.fields.size(); ++index) {
      derived.fields[index].files = resolved.fields[index].files;
      for (FieldSpec& mask : derived.fields[index].where) {
        for (std::string& path : mask.files) path = resolve_path(path, given_.directory);
      }
    }
  }
  inherit_findings(resolved, derived);
  return std::make_unique<SharedStream>(require_open()->daemon, std::move(derived));
}

template <typename Call>
auto SharedStream::exclusively(Call call) {
  const std::shared_ptr<Open> open = require_open();
  open->stream->refuse_forked_child();  // before the lock, which may have been copied while held
  const ReleasedGil released;
  std::unique_lock lock(open->reading, std::try_to_lock);
  while (!lock && !lock.try_lock_for(std::chrono::milliseconds(50))) open->check_interruptions();
  return call(*open->stream);
}

Batch SharedStream::read(std::uint64_t number) {
  return exclusively([&](Stream& stream) {
    stream.seek(number);
    return stream.next();
  });
}

Batch SharedStream::take(std::span<const std::uint64_t> indices, std::uint64_t number) {
  return exclusively([&](Stream& stream) {
    return stream.take(indices,
                       number / std::max<std::uint64_t>(batches_per_pass(stream.plan()), 1));
  });
}

void SharedStream::seek(std::uint64_t number) {
  exclusively([&](Stream& stream) { stream.seek(number); });
}

StreamStatus SharedStream::stats() const {
  const std::shared_ptr<Open> open = require_open();
  const ReleasedGil released;
  return open->stream->stats();
}

// A thread that is waiting holds the stream until it notices, which takes at most 50 ms.
void SharedStream::close() {
  std::shared_ptr<Open> open = std::move(open_);
  if (!open) return;
  open->is_closed = true;
  const ReleasedGil released;
  open.reset();
}

std::shared_ptr<SharedStream::Open> SharedStream::require_open() const {
  if (!open_) throw_closed();
  return open_;
}

}  // namespace stoker
