// meshccl._core: a thin, private binding. Calls take raw addresses, so that the PyTorch backend
// pays for no conversion; _core.pyi describes it, and the Python modules make it safe.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>

#include "array.hpp"
#include "handle.hpp"

namespace meshccl::python {
namespace {

using Counts = std::optional<std::vector<std::size_t>>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// Lets the joining thread, which has released the GIL, use a Python object as its store.
class PythonStore : public Store {
 public:
  explicit PythonStore(nb::handle store) : store_(store) {}

  void set(const std::string& key, const std::string& value) override {
    with_gil(key, [&] { store_.attr("set")(key, nb::bytes(value.data(), value.size())); });
  }

  std::string get(const std::string& key) override {
    std::string value;
    with_gil(key, [&] {
      const nb::bytes bytes(nb::handle(store_.attr("get")(key)));
      value.assign(bytes.c_str(), bytes.size());
    });
    return value;
  }

 private:
  template <class Function>
  static void with_gil(const std::string& key, const Function& function) {
    const nb::gil_scoped_acquire locked;
    try {
      function();
    } catch (const nb::python_error& error) {
      throw Error(ErrorCode::System,
                  "the store failed on key " + key + ": " + nb::str(error.value()).c_str());
    }
  }

  nb::handle store_;
};

/// Python has checked that `seconds` is neither negative nor absurd.
std::chrono::milliseconds to_milliseconds(double seconds) {
  return std::chrono::milliseconds(static_cast<std::int64_t>(std::ceil(seconds * 1000)));
}

Options with_timeout(std::optional<double> seconds) {
  Options options;
  if (seconds) options.timeout = to_milliseconds(*seconds);
  return options;
}

Call make_call(std::uint8_t collective, std::uintptr_t input, std::size_t input_count,
               std::uintptr_t output, std::size_t output_count, std::uint8_t type, std::uint8_t op,
               double scalar) {
  const auto data_type = static_cast<DataType>(type);
  return {static_cast<Collective>(collective),
          {reinterpret_cast<const void*>(input), input_count, data_type},
          {reinterpret_cast<void*>(output), output_count, data_type},
          {static_cast<ReduceOp>(op), scalar}};
}

void all_reduce_in_place(const Handle& handle, std::uintptr_t address, std::size_t count,
                         std::uint8_t type, std::uint8_t op) {
  handle.run(make_call(static_cast<std::uint8_t>(Collective::AllReduce), address, count, address,
                       count, type, op, 1));
}

/// As `Arguments` in _calls.py.
using Arguments =
    std::tuple<std::uint8_t, std::uintptr_t, std::size_t, std::uintptr_t, std::size_t, std::uint8_t,
               std::uint8_t, double, int, std::uint32_t, Counts, Counts, bool>;

/// The call points into `arguments`.
Call call_of(const Arguments& arguments) {
  const auto& [collective, input, input_count, output, output_count, type, op, scalar, peer, tag,
               input_counts, output_counts, at_most] = arguments;
  Call call = make_call(collective, input, input_count, output, output_count, type, op, scalar);
  call.peer = peer;
  call.tag = tag;
  if (input_counts) call.input_blocks.counts = *input_counts;
  if (output_counts) call.output_blocks.counts = *output_counts;
  call.variable = input_counts || output_counts;
  call.at_most = at_most;
  return call;
}

std::shared_ptr<Flight> start_call(Handle& handle, nb::object buffers, const Arguments& arguments) {
  return handle.start(call_of(arguments), std::move(buffers));
}

void enqueue_calls(const Handle& handle, int device, std::uintptr_t stream,
                   const std::vector<Arguments>& calls, std::uintptr_t scalar) {
  std::vector<CudaCall> group;
  group.reserve(calls.size());
  for (const Arguments& arguments : calls) {
    group.push_back({nullptr, call_of(arguments), reinterpret_cast<CUstream_st*>(stream),
                     reinterpret_cast<const void*>(scalar)});
  }
  handle.enqueue(device, group);
}

/// Calls `function` on the handle's communicator without the GIL.
template <class Function>
auto unlocked(const Handle& handle, const Function& function) {
  const auto communicator = handle.get();
  const nb::gil_scoped_release released;
  return function(*communicator);
}

std::optional<Handle> split(const Handle& handle, int color, int key) {
  Communicator part =
      unlocked(handle, [&](Communicator& whole) { return whole.split(color, key); });
  if (!part) return std::nullopt;
  return Handle(std::move(part));
}

nb::list list_links(const Handle& handle) {
  nb::list rows;
  for (const LinkCounters& link : unlocked(handle, [](Communicator& c) { return c.links(); })) {
    rows.append(nb::make_tuple(link.peer, link.port, link.peer_port, link.transport, link.gbps,
                               link.up, link.standby, link.bytes_sent, link.bytes_received,
                               link.frames_sent, link.frames_received, link.frames_relayed,
                               link.frames_resent, link.failures));
  }
  return rows;
}

nb::tuple explain(const Handle& handle, std::uint8_t collective, std::size_t bytes,
                  std::uint8_t type, int peer) {
  const Explanation plan = unlocked(handle, [&](Communicator& c) {
    return c.explain(static_cast<Collective>(collective), bytes, static_cast<DataType>(type), peer);
  });
  return nb::make_tuple(plan.algorithm, plan.steps, plan.algbw_gbps, plan.bound_gbps);
}

struct Registration {
  nb::object array;  ///< Declared first, so that the memory outlives its registration.
  std::shared_ptr<void> region;
};

Registration register_array(const Handle& handle, const nb::object& object) {
  const auto& array = nb::cast<const Array&>(object);
  return {object, unlocked(handle, [&](Communicator& c) {
            return c.register_memory(reinterpret_cast<void*>(array.address()),
                                     array.count() * size_of(array.type()));
          })};
}

void raise_in_python(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("meshccl._errors").attr("for_code")(static_cast<int>(error.code()));
    PyErr_Format(type.ptr(), "%s", error.what());  // Replaces bytes that are not UTF-8.
  }
}

void bind_joining(nb::module_& module) {
  module.def("unique_id", [] {
    const UniqueId id = UniqueId::create();
    return nb::bytes(id.bytes.data(), id.bytes.size());
  });
  module.def("id_at", [](const std::string& root) {
    const UniqueId id = UniqueId::at(root);
    return nb::bytes(id.bytes.data(), id.bytes.size());
  });
  module.def(
      "from_env",
      [](std::optional<double> timeout) {
        return Handle(Communicator::from_env(with_timeout(timeout)));
      },
      Unlocked());
  module.def("from_id",
             [](const nb::bytes& bytes, int rank, int size, std::optional<double> timeout) {
               UniqueId id;
               if (bytes.size() != id.bytes.size()) {
                 throw Error(ErrorCode::InvalidArgument,
                             "a unique id has 128 bytes, not " + std::to_string(bytes.size()));
               }
               std::copy_n(bytes.c_str(), bytes.size(), id.bytes.begin());
               const nb::gil_scoped_release released;
               return Handle(Communicator::from_id(id, rank, size, with_timeout(timeout)));
             });
  module.def("from_store",
             [](nb::handle object, int rank, int size, std::optional<double> timeout) {
               PythonStore store(object);
               const nb::gil_scoped_release released;
               return Handle(Communicator::from_store(store, rank, size, with_timeout(timeout)));
             });
}

void bind_handle(nb::module_& module) {
  nb::class_<Handle>(module, "Handle")
      .def_prop_ro("rank", [](const Handle& handle) { return handle.get()->rank(); })
      .def_prop_ro("size", [](const Handle& handle) { return handle.get()->size(); })
      .def("all_reduce", &all_reduce_in_place)
      .def("start", &start_call)
      .def("enqueue", &enqueue_calls)
      .def("synchronize", &Handle::synchronize)
      .def("check_streams", &Handle::check_streams)
      .def("probe",
           [](const Handle& handle, std::uint32_t tag) { return handle.get()->probe(tag); })
      .def("split", &split)
      .def("subgroup",
           [](const Handle& handle, const std::vector<int>& ranks, const std::string& name) {
             return Handle(
                 unlocked(handle, [&](Communicator& c) { return c.subgroup(ranks, name); }));
           })
      .def("shrink",
           [](const Handle& handle, const std::vector<int>& excluded) {
             return Handle(handle.shrink(excluded));
           })
      .def("shrink_to_living",
           [](const Handle& handle) { return Handle(handle.shrink(std::nullopt)); })
      .def("failed_ranks", [](const Handle& handle) { return handle.get()->failed_ranks(); })
      .def("abort", &Handle::abort)
      .def("check",
           [](const Handle& handle) {
             handle.get();
             handle.check_streams();
           })
      .def("set_timeout", [](const Handle& handle,
                             double seconds) { handle.set_timeout(to_milliseconds(seconds)); })
      .def("register", &register_array)
      .def("explain", &explain)
      .def("topology", [](const Handle& handle) { return handle.get()->topology(); })
      .def("links", &list_links)
      .def("close", &Handle::close);
}

void bind_module(nb::module_& module) {
  // PyTorch keeps its process groups until after the interpreter has ended.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(&raise_in_python);
  module.def("version", &version);

  nb::class_<Array>(module, "Array")
      .def("__init__",
           [](Array* self, nb::handle object, bool writable, std::optional<std::uint8_t> type,
              bool on_stream) {
             new (self) Array(object, writable,
                              type ? std::optional(static_cast<DataType>(*type)) : std::nullopt,
                              on_stream);
           })
      .def_prop_ro("address", &Array::address)
      .def_prop_ro("count", &Array::count)
      .def_prop_ro("type", [](const Array& array) { return static_cast<int>(array.type()); })
      .def_prop_ro("is_complex", &Array::is_complex)
      .def_prop_ro("is_strided", &Array::is_strided)
      .def("write_back", &Array::write_back);
  nb::class_<Flight>(module, "Flight")
      .def("wait", &Flight::wait)
      .def("ended", &Flight::ended)
      .def_prop_ro("count", &Flight::count);
  nb::class_<Registration>(module, "Registration").doc() = "Keeps an array registered.";
  bind_handle(module);
  bind_joining(module);
}

}  // namespace
}  // namespace meshccl::python

NB_MODULE(_core, module) { meshccl::python::bind_module(module); }
