// stoker._native. Keys, reports and states cross as JSON text, but for a list of `rows`, which is
// empty there. python/stoker/_native.pyi has the types.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>

#include <array>
#include <nlohmann/json.hpp>

#include <nanobind/stl/vector.h>
#include "client/opening/inspection.hpp"
#include "client/opening/stream_state.hpp"
#include "common/error.hpp"
#include "common/plan/padding.hpp"
#include "common/plan/parts.hpp"
#include "common/plan/plan.hpp"
#include "common/plan/schedule.hpp"
#include "common/spec/ranks.hpp"
#include "common/text.hpp"
#include "python/native/arrays.hpp"
#include "python/native/crew_bindings.hpp"
#include "python/native/forked_worker.hpp"
#include "python/native/gil.hpp"
#include "python/native/row_list.hpp"
#include "python/native/shared_stream.hpp"

namespace stoker {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;

using Indices = nb::ndarray<const std::uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Rows = std::optional<ListedRows>;
using LaunchTuple =
    std::tuple<std::string, std::optional<std::uint32_t>, std::optional<std::uint32_t>>;

Json json_from(const std::string& text) {
  return parse_json_text(text, "the arguments");
}

StreamSpec spec_from(const std::string& keys, const Rows& rows, const Path& directory) {
  const Json json = json_from(keys);
  StreamSpec spec = parse_stream_spec(JsonValue(json, ""), directory);
  if (rows) spec.samples.listed_rows = rows;
  return spec;
}

Json json_without_rows(StreamSpec spec) {
  if (spec.samples.listed_rows) spec.samples.listed_rows = ListedRows{};
  return stream_spec_json(spec);
}

// A batch's bytes, for NumPy to make its arrays over. It costs a fraction of an array of its own.
struct BatchMemory {
  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const std::span<std::byte> bytes = nb::inst_ptr<BatchMemory>(self)->bytes;
    return PyBuffer_FillInfo(view, self, bytes.data(), std::ssize(bytes), 0, flags);
  }

  std::span<std::byte> bytes;
  std::shared_ptr<void> keep_alive;
};

// Its shapes, if any field is ragged, have the samples' axis.
nb::tuple read_batch(SharedStream& shared, std::uint64_t number) {
  Batch batch = shared.read(number);
  auto* start = reinterpret_cast<std::byte*>(batch.indices.data());
  for (Shape& shape : batch.shapes) shape.insert(shape.begin(), batch.size());
  return nb::make_tuple(
      BatchMemory{{start, std::to_address(batch.fields.back().end())}, std::move(batch.keep_alive)},
      batch.size(), batch.padding, batch.shapes);
}

nb::tuple take_samples(SharedStream& shared, const Indices& indices, std::uint64_t number) {
  const Batch batch = shared.take({indices.data(), indices.size()}, number);
  nb::list fields;
  for (const std::span<std::byte> field : batch.fields)
    fields.append(array_over(field.data(), field.size(), batch.keep_alive));
  return nb::make_tuple(fields, batch.shapes);
}

// As bytes, since names need not be UTF-8.
nb::list list_parts(const SharedStream& shared) {
  const Survey& survey = shared.stream().survey();
  const auto bytes_of = [](const std::string& text) { return nb::bytes(text.data(), text.size()); };
  nb::list parts;
  for (std::uint64_t part = 0; part < survey.parts.homes.size(); ++part)
    parts.append(
        nb::make_tuple(bytes_of(file_of_part(survey, part)), bytes_of(name_of_part(survey, part))));
  return parts;
}

std::string describe(const SharedStream& shared) {
  const Stream& stream = shared.stream();
  Json fields = Json::array();
  Json least_shapes = Json::object();
  Json rooms = Json::object();
  for (const FieldPlan& field : stream.plan().delivered()) {
    fields.push_back(Json::array(
        {field.name, std::string(dtype_name(field.dtype)), field.shape, field.buffer_offset}));
    if (field.is_ragged())
      add_new_member(least_shapes, field.name, field.shape_in(Shape(field.room.size())));
    const RowRange axes = range_of(field.padding.axes);
    if (axes.size() > 0)
      add_new_member(rooms, field.name,
                     {{"shape", field.room},
                      {"axes", {axes.first, axes.end}},
                      {"is_windowed", field.is_windowed}});
  }
  return dump_json({{"given", json_without_rows(shared.given())},
                    {"directory", shared.given().directory.string()},
                    {"spec", json_without_rows(stream.spec())},
                    {"plan", plan_report(stream.plan())},
                    {"layout", fields},
                    {"least_shapes", least_shapes},
                    {"rooms", rooms}});
}

std::string inspect(const std::string& keys, const Rows& rows, const Path& directory,
                    const std::optional<Path>& socket, const Path& daemon) {
  const StreamSpec spec = spec_from(keys, rows, directory);
  const ReleasedGil released;
  return dump_json(inspect_files(DaemonLink::open(socket, daemon), spec, {.while_waiting = [] {
                                   if (!ReleasedGil::handle_signals()) throw Interrupted{};
                                 }}));
}

std::optional<LaunchTuple> launch_tuple() {
  const std::optional<Launch> launch = find_launch();
  if (!launch) return std::nullopt;
  return LaunchTuple{launch->launcher, launch->rank, launch->tasks};
}

nb::tuple find_share(const std::string& keys, const std::optional<LaunchTuple>& launch) {
  const Json json = json_from(keys);
  StreamSpec spec = derive_stream_spec({}, JsonValue(json, ""));
  std::optional<Launch> said;
  if (launch) said = {std::get<0>(*launch), std::get<1>(*launch), std::get<2>(*launch)};
  resolve_ranks(spec, said);
  return nb::make_tuple(spec.rank, spec.world_size);
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    return;
  } catch (const Error& error) {
    constexpr std::array kClasses{"Error", "SpecError", "DataError", "StalledError"};
    const nb::object type = nb::module_::import_("stoker.errors")
                                .attr(kClasses.at(static_cast<std::size_t>(error.kind())));
    PyErr_SetString(type.ptr(), printable(error.what()).c_str());
  }
}

void define_stream(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(BatchMemory::get_buffer)}, {}}};
  const nb::class_<BatchMemory> batch_memory(module, "BatchMemory", nb::type_slots(slots.data()));
  nb::class_<SharedStream>(module, "Stream")
      .def(
          "__init__",
          [](SharedStream* self, const std::string& keys, const Rows& rows, const Path& directory,
             const std::optional<Path>& socket, const Path& daemon, bool adds_extents,
             const std::string& gpu) {
            StreamSpec spec = spec_from(keys, rows, directory);
            new (self)
                SharedStream(DaemonLink::open(socket, daemon), std::move(spec), adds_extents, gpu);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def(
          "derive",
          [](const SharedStream& self, const std::string& keys, const Rows& rows,
             const Path& directory, bool adds_extents) {
            return self.derive(json_from(keys), rows, directory, adds_extents);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("describe", describe)
      .def("rows", [](const SharedStream& self) { return self.given().samples.listed_rows; })
      .def("read", read_batch)
      .def("take", take_samples)
      .def("parts", list_parts)
      .def("position_of",
           [](const SharedStream& self, std::uint64_t number) {
             const Positions positions = batch_positions(self.stream().plan(), number);
             return nb::make_tuple(positions.pass, positions.first);
           })
      .def("add_transforming",
           [](const SharedStream& self, double seconds) {
             self.stream().add_transforming(Seconds(seconds));
           })
      .def("require_open", [](const SharedStream& self) { self.stream().refuse_forked_child(); })
      .def("seek", &SharedStream::seek)
      .def("close", &SharedStream::close)
      .def("stats", [](const SharedStream& self) { return dump_json(status_json(self.stats())); })
      .def("state",
           [](const SharedStream& self) { return dump_json(stream_state_json(self.stream(), 0)); })
      .def("next_batch_in",
           [](const SharedStream& self, const std::string& state) {
             return next_batch_in(json_from(state), self.stream());
           })
      .def("ring", [](const SharedStream& self) {
        const std::span<std::byte> memory = self.stream().ring_memory();
        return array_over(memory.data(), memory.size(), self.stream().ring_keep_alive());
      });
}

}  // namespace
}  // namespace stoker

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  nb::set_leak_warnings(false);  // a Loader may well live until the interpreter ends
  nb::register_exception_translator(stoker::translate_error);
  module.attr("version") = STOKER_VERSION;
  stoker::define_row_list(module);
  module.def("inspect", stoker::inspect, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
             nb::arg());
  module.def("find_launch", stoker::launch_tuple);
  module.def("find_share", stoker::find_share, nb::arg(), nb::arg().none());
  module.def("printable",
             [](const nb::bytes& text) { return stoker::printable({text.c_str(), text.size()}); });
  stoker::define_stream(module);
  module.attr("extent_prefix") = std::string(stoker::kExtentPrefix);
  stoker::define_crew(module);
  stoker::define_forked_worker(module);
}
