#include "python/native/shared_stream.hpp"

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/plan/schedule.hpp"
#include "python/native/gil.hpp"

namespace stoker {
namespace {

StreamSpec with_extents(StreamSpec spec) {
  for (std::size_t index = 0, count = spec.fields.size(); index < count; ++index) {
    const FieldSpec& field = spec.fields[index];
    if (!field.padding.ragged || spec.samples.patch) continue;
    FieldSpec extent{.name = std::string(kExtentPrefix) + field.name};
    extent.info = Info::kExtent;
    extent.of = field.name;
    spec.fields.push_back(std::move(extent));
  }
  return spec;
}

}  // namespace

SharedStream::SharedStream(std::shared_ptr<DaemonLink> daemon, StreamSpec given, bool adds_extents,
                           const std::string& gpu)
    : given_(std::move(given)), daemon_(std::move(daemon)), open_([&](auto while_waiting) {
        return std::make_unique<Stream>(daemon_, adds_extents ? with_extents(given_) : given_,
                                        StreamOptions{.while_waiting = while_waiting, .gpu = gpu});
      }) {
  given_.samples = stream().spec().samples;  // with inherited `rows` settled
}

std::unique_ptr<SharedStream> SharedStream::derive(const Json& keys,
                                                   const std::optional<ListedRows>& rows,
                                                   const std::filesystem::path& directory,
                                                   bool adds_extents) const {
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
  return std::make_unique<SharedStream>(daemon_, std::move(derived), adds_extents);
}

Batch SharedStream::read(std::uint64_t number) {
  return open_.exclusively([&](Stream& stream) {
    if (number != stream.next_number()) stream.seek(number);
    return stream.next();
  });
}

Batch SharedStream::take(std::span<const std::uint64_t> indices, std::uint64_t number) {
  return open_.exclusively([&](Stream& stream) {
    return stream.take(indices,
                       number / std::max<std::uint64_t>(batches_per_pass(stream.plan()), 1));
  });
}

void SharedStream::seek(std::uint64_t number) {
  open_.exclusively([&](Stream& stream) { stream.seek(number); });
}

void SharedStream::close() {
  std::shared_ptr<DaemonLink> daemon = std::move(daemon_);
  open_.close();
  const ReleasedGil released;
  daemon.reset();
}

}  // namespace stoker
