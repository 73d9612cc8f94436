#include "python/native/crew_bindings.hpp"

#include <fcntl.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sys/stat.h>
#include <nlohmann/json.hpp>
#include "client/hosted/python_crew.hpp"
#include "python/native/arrays.hpp"
#include "python/native/shared_open.hpp"

namespace stoker {
namespace {

namespace nb = nanobind;

// Nothing unless it is a regular file. Unlike fstat this asks no server, which may be dead.
std::optional<std::uint64_t> inode_of(int descriptor) {
  struct statx known{};
  if (statx(descriptor, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &known) ==
      0)
    return S_ISREG(known.stx_mode) ? std::optional<std::uint64_t>(known.stx_ino) : std::nullopt;
  struct stat status{};  // some containers forbid statx
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_ino;
}

// Python holds these by value, so that C++ may drop what they point to without the GIL.
struct Site {
  std::shared_ptr<DaemonLink> daemon;
  HostCommand command;
};
struct HeldArena {
  std::shared_ptr<Arena> arena = std::make_shared<Arena>();
};
struct HeldDeposit {
  std::shared_ptr<Deposit> deposit;
};
struct Errand {
  std::shared_ptr<PythonCrew::Lease> lease;
};
using SharedCrew = SharedOpen<PythonCrew>;

std::string text_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// In bytes, since neither need be UTF-8.
HostCommand host_command(const std::vector<nb::bytes>& words, const nb::dict& environment) {
  HostCommand command{text_of(words.at(0))};
  for (const nb::bytes& word : std::span(words).subspan(1))
    command.arguments.push_back(text_of(word));
  for (const auto [name, value] : environment)
    command.environment[text_of(nb::cast<nb::bytes>(name))] = text_of(nb::cast<nb::bytes>(value));
  return command;
}

HeldDeposit deposit_in(const HeldArena& held, nb::handle memory, bool is_private,
                       const std::vector<HeldDeposit>& needs) {
  const HeldBuffers buffers(nb::borrow<nb::iterable>(nb::make_tuple(memory)));
  const ReleasedGil released;
  auto deposit = std::make_shared<Deposit>(held.arena, buffers.parts.front(), is_private);
  for (const HeldDeposit& needed : needs) deposit->needs.push_back(needed.deposit);
  return {deposit};
}

bool is_deposited(const HeldDeposit& held, nb::handle memory, bool is_private) {
  const HeldBuffers buffers(nb::borrow<nb::iterable>(nb::make_tuple(memory)));
  const ReleasedGil released;
  return held.deposit->equals(buffers.parts.front(), is_private);
}

StreamSpec worker_keys_in(const std::string& keys) {
  const Json json = parse_json_text(keys, "the arguments");
  return derive_stream_spec({}, JsonValue(json, ""));
}

void open_crew(SharedCrew* self, const Site& site, const HeldArena& held, const nb::bytes& name,
               const std::string& keys, const nb::bytes& imports, const std::string& gpu) {
  const StreamSpec spec = worker_keys_in(keys);
  const PythonCrew::Setup setup{site.command, text_of(imports), held.arena};
  StreamOptions options{.name = text_of(name), .gpu = gpu};
  new (self) SharedCrew([&](auto while_waiting) {
    options.while_waiting = while_waiting;
    return std::make_unique<PythonCrew>(site.daemon, spec, setup, options);
  });
}

Errand post_errand(const SharedCrew& shared, const nb::iterable& request, const HeldDeposit& needed,
                   std::uint64_t number, std::optional<std::uint32_t> worker,
                   bool is_unrepeatable) {
  const HeldBuffers buffers(request);
  const Work work{.number = number,
                  .reserved_for = worker.value_or(kAnyWorker),
                  .is_unrepeatable = is_unrepeatable};
  return {shared.exclusively(
      [&](PythonCrew& crew) { return crew.post(work, buffers.parts, needed.deposit); })};
}

// The pickle, and the memory of its arrays.
nb::object await_reply(const SharedCrew& shared, Errand& errand, std::optional<double> patience) {
  const std::shared_ptr<PythonCrew::Lease> lease = errand.lease;
  if (!lease) throw Error("two threads have asked for one batch. Give each a loop of its own.");
  const auto reply = shared.exclusively(
      [&](PythonCrew& crew) { return crew.await(lease, std::optional<Seconds>(patience)); });
  if (!reply) return nb::none();
  errand.lease.reset();
  nb::list arrays;
  for (const auto part : std::span(reply->parts).subspan(1))
    arrays.append(array_over(part.data(), part.size(), reply->keep_alive));
  return nb::make_tuple(nb::bytes(reply->parts.front().data(), reply->parts.front().size()),
                        arrays);
}

void define_arena(nb::module_& module) {
  nb::class_<HeldDeposit>(module, "Deposit", nb::is_weak_referenceable())
      .def_prop_ro("offset", [](const HeldDeposit& self) { return self.deposit->offset(); })
      .def_prop_ro("size", [](const HeldDeposit& self) { return self.deposit->size(); })
      .def("equals", is_deposited);
  nb::class_<HeldArena>(module, "Arena").def(nb::init<>()).def("deposit", deposit_in);
}

}  // namespace

void define_crew(nb::module_& module) {
  define_arena(module);
  module.def("address_of", [](const nb::handle memory) {
    const HeldBuffers held(nb::borrow<nb::iterable>(nb::make_tuple(memory)));
    return reinterpret_cast<std::uintptr_t>(held.parts.front().data());
  });
  module.def("inode_of", inode_of);
  module.def("check_keys", [](const std::string& keys) { worker_keys_in(keys); });
  module.def("idle_stats", [] {
    return dump_json(status_json(StreamStatus{.consumer_pid = getpid(), .state = "no workers"}));
  });
  nb::class_<Site>(module, "Site")
      .def(
          "__init__",
          [](Site* self, const std::optional<std::filesystem::path>& socket,
             const std::filesystem::path& daemon, const std::vector<nb::bytes>& words,
             const nb::dict& environment) {
            new (self) Site{DaemonLink::open(socket, daemon), host_command(words, environment)};
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  const nb::class_<Errand> errand(module, "Errand");
  nb::class_<SharedCrew>(module, "Crew")
      .def("__init__", open_crew)
      .def("post", post_errand, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("await_reply", await_reply, nb::arg(), nb::arg().none())
      .def("count_delivered",
           [](const SharedCrew& self, std::uint64_t samples) {
             add_as_sole_writer(self.get().control().delivered_batches, 1);
             add_as_sole_writer(self.get().control().delivered_samples, samples);
           })
      .def("add_transforming",
           [](const SharedCrew& self, double seconds) {
             self.get().control().add_transforming(Seconds(seconds));
           })
      .def("settle",
           [](const SharedCrew& self, double patience) {
             return self.exclusively(
                 [&](PythonCrew& crew) { return crew.settle(Seconds(patience)); });
           })
      .def("end_loops_before",
           [](const SharedCrew& self, std::uint64_t loop, double patience) {
             self.concurrently(
                 [&](const PythonCrew& crew) { crew.end_loops_before(loop, Seconds(patience)); });
           })
      .def("prefetch", [](const SharedCrew& self) { return self.get().control().prefetch.load(); })
      .def("most_workers",
           [](const SharedCrew& self) { return self.get().control().worker_count(); })
      .def("last_stack",
           [](const SharedCrew& self) {
             const std::string stack = self.get().control().last_stack.get();
             return nb::bytes(stack.data(), stack.size());
           })
      .def("stats", [](const SharedCrew& self) { return dump_json(status_json(self.stats())); })
      .def("close", &SharedCrew::close);
}

}  // namespace stoker
