#include "bindings/executable.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "bindings/inspection.h"
#include "bindings/module.h"
#include "bindings/torch_bridge.h"
#include "plan/inspection.h"
#include "runtime/executable.h"
#include "runtime/origins.h"
#include "runtime/step_timer.h"
#include "runtime/torch/profiler.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

using runtime::Binding;
using runtime::Value;

void release_object(void* object) {
  const nb::gil_scoped_acquire gil;
  Py_DECREF(static_cast<PyObject*>(object));
}

Value scalar_of(nb::handle object, runtime::ScalarRef::Type type) {
  Value value;
  if (type == runtime::ScalarRef::Type::Real) {
    value = PyFloat_AsDouble(object.ptr());
  } else {
    int overflow = 0;
    value = static_cast<int64_t>(PyLong_AsLongLongAndOverflow(object.ptr(), &overflow));
    if (overflow != 0) throw std::overflow_error("a dynamic integer does not fit in 64 bits");
  }
  if (PyErr_Occurred() == nullptr) return value;
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return {};
}

/// Borrows `object` as what `binding` wants. If it is something else this gives nothing, and the
/// runtime says which value was wrong.
Value from_python(TorchBridge& torch, nb::handle object, const Binding& binding) {
  if (std::holds_alternative<runtime::BufferRef>(binding)) {
    return torch.is_tensor(object) ? Value(torch.borrow_elements(object)) : Value();
  }
  if (const auto* scalar = std::get_if<runtime::ScalarRef>(&binding)) {
    return scalar_of(object, scalar->type);
  }
  if (std::holds_alternative<runtime::ObjectRef>(binding)) return runtime::Object(object.ptr());
  return {};
}

class PythonFallbacks final : public runtime::Fallbacks {
 public:
  PythonFallbacks(TorchBridge& torch, nb::object function, std::vector<runtime::Origin> origins)
      : torch_(torch), function_(std::move(function)), origins_(std::move(origins)) {}

  std::vector<Value> run(const runtime::Fallback& fallback, std::span<Value> operands) override {
    const nb::gil_scoped_acquire gil;
    const nb::list objects(call(fallback.id, torch_.wrap(operands)));
    for (Value& operand : operands) operand = {};
    TF_CHECK(objects.size() == fallback.results.size(), "fallback ", fallback.id, " gave ",
             objects.size(), " results");
    std::vector<Value> results;
    results.reserve(objects.size());
    for (const nb::handle object : objects) {
      Value value = from_python(torch_, object, fallback.results[results.size()]);
      if (auto* tensor = std::get_if<runtime::Tensor>(&value)) {
        value = torch_.host().share(*tensor);
      } else if (std::holds_alternative<runtime::Object>(value)) {
        value = runtime::Object(object.inc_ref().ptr(), release_object);
      }
      results.push_back(std::move(value));
    }
    return results;
  }

 private:
  // The error is PyTorch's own, so its message stays as it is.
  nb::object call(int id, const nb::list& operands) const {
    try {
      return function_(id, operands);
    } catch (const nb::python_error& error) {
      if (id < origins_.size() && !origins_[id].file.empty()) {
        error.value().attr("add_note")("raised by the op" + describe(origins_[id]));
      }
      throw;
    }
  }

  TorchBridge& torch_;
  nb::object function_;
  std::vector<runtime::Origin> origins_;
};

/// One call's inputs, taken out of the caller's list.
class Inputs {
 public:
  Inputs(TorchBridge& torch, const runtime::Executable& executable, const nb::list& args)
      : torch_(torch), executable_(executable) {
    const std::vector<Binding>& bindings = executable.program().inputs;
    if (args.size() != bindings.size()) {
      fail(ErrorKind::Value, "the graph takes ", bindings.size(), " inputs, but got ", args.size());
    }
    objects_.reserve(bindings.size());
    values_.reserve(bindings.size());
    for (const nb::handle object : args) objects_.push_back(nb::borrow(object));
    for (size_t i = 0; i < bindings.size(); ++i) {
      values_.push_back(from_python(torch, objects_[i], bindings[i]));
    }
    PyList_SetSlice(args.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
    // Dropping a view can leave its base with no other owner either.
    while (adopt_orphans()) {
    }
  }

  std::span<Value> values() { return values_; }

 private:
  /// Lets the runtime free each tensor that nobody else holds, after its last step. It gets an
  /// alias that Python has never seen, because that can be freed without the GIL.
  bool adopt_orphans() {
    const runtime::Program& program = executable_.program();
    bool adopted = false;
    for (size_t i = 0; i < objects_.size(); ++i) {
      if (!objects_[i].is_valid() || Py_REFCNT(objects_[i].ptr()) > 1) continue;
      auto* tensor = std::get_if<runtime::Tensor>(&values_[i]);
      if (tensor == nullptr) continue;
      const runtime::BufferId id = std::get<runtime::BufferRef>(program.inputs[i]).buffer;
      if (program.buffers[id].last_step + 1 >= std::ssize(program.steps)) continue;
      runtime::Host& host = torch_.host();
      try {
        *tensor = host.view(*tensor, 0, host.describe(*tensor).layout);
      } catch (const UserError&) {
        continue;  // The runtime will reject it too, and name it.
      }
      objects_[i].reset();
      adopted = true;
    }
    return adopted;
  }

  TorchBridge& torch_;
  const runtime::Executable& executable_;
  std::vector<nb::object> objects_;
  std::vector<Value> values_;
};

class PythonExecutable {
 public:
  PythonExecutable(runtime::Program program, std::shared_ptr<runtime::Specializer> specializer,
                   const nb::list& constants, nb::object fallback)
      : torch_(TorchBridge::get()),
        constants_(constants),
        fallbacks_(torch_, std::move(fallback), program.origins) {
    TF_CHECK(constants.size() == program.constants.size());
    std::vector<Value> values;
    for (const nb::handle constant : constants_) {
      values.push_back(from_python(torch_, constant, program.constants[values.size()]));
    }
    executable_ =
        std::make_unique<runtime::Executable>(std::move(program), std::move(specializer),
                                              std::move(values), torch_.host(), torch_.arenas());
  }

  const runtime::Program& program() const { return executable_->program(); }
  int64_t replayed_steps() const { return executable_->replayed_steps(); }

  nb::list call(const nb::list& args, runtime::CallOptions options = {}) {
    Inputs inputs(torch_, *executable_, args);
    const runtime::ProgramFacts& facts = executable_->facts();
    options.fallbacks = &fallbacks_;
    options.conforms_inputs = conforms_inputs;
    runtime::TorchProfiler profiler;
    if (options.observer == nullptr && torch_.is_profiling()) options.observer = &profiler;
    if (facts.has_cuda_matmul) options.precision = torch_.matmul_precision();
    if (cuda_graphs && executable_->can_replay()) {
      options.lanes = &torch_.lanes();
      if (facts.has_library_call) options.library_settings = torch_.library_settings();
    }

    // The graph already has autocast's casts in it, and autograd sees it as one op.
    const nb::object autocast = facts.calls_host_ops ? torch_.suspend_autocast() : nb::none();
    std::vector<Value> outputs;
    try {
      const nb::gil_scoped_release unlocked;
      const runtime::TorchHost::NoGrad no_grad(torch_.host());
      outputs = executable_->run(inputs.values(), options);
    } catch (...) {
      TorchBridge::resume_autocast(autocast);
      throw;
    }
    TorchBridge::resume_autocast(autocast);
    return torch_.wrap(outputs);
  }

  nb::tuple run_recorded(const nb::list& args) {
    std::vector<runtime::StepRecord> record;
    std::vector<int64_t> values;
    const nb::list outputs = call(args, {.record = &record, .values = &values});
    return nb::make_tuple(outputs, describe_call(*executable_, inspection.get(), record, values));
  }

  std::vector<double> time_steps(const nb::list& args) {
    runtime::StepTimer timer(program());
    call(args, {.observer = &timer});
    return timer.seconds();
  }

  std::vector<int> read_inputs() const {
    std::vector<int> positions;
    for (int i = 0; i < program().inputs.size(); ++i) {
      if (!std::holds_alternative<std::monostate>(program().inputs[i])) positions.push_back(i);
    }
    return positions;
  }

  bool cuda_graphs = true;
  bool conforms_inputs = false;
  nb::object folding = nb::none();
  std::shared_ptr<plan::Inspection> inspection;

 private:
  TorchBridge& torch_;
  nb::tuple constants_;
  PythonFallbacks fallbacks_;
  std::unique_ptr<runtime::Executable> executable_;
};

void translate_out_of_memory(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const runtime::OutOfMemory& error) {
    PyErr_SetString(nb::module_::import_("torch").attr("OutOfMemoryError").ptr(), error.what());
  }
}

}  // namespace

nb::object make_executable(runtime::Program program,
                           std::shared_ptr<runtime::Specializer> specializer,
                           const nb::list& constants, nb::object fallback) {
  return nb::cast(new PythonExecutable(std::move(program), std::move(specializer), constants,
                                       std::move(fallback)),
                  nb::rv_policy::take_ownership);
}

std::vector<runtime::StepRecord> steps_of_call(nb::handle executable, const nb::list& args) {
  std::vector<runtime::StepRecord> record;
  nb::cast<PythonExecutable&>(executable).call(args, {.record = &record});
  return record;
}

void bind_executable(nb::module_& module) {
  // Dynamo keeps compiled graphs on code objects, which outlive the interpreter's shutdown.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_out_of_memory);

  nb::class_<PythonExecutable>(module, "Executable", nb::dynamic_attr(),
                               nb::is_weak_referenceable())
      .def(
          "__call__", [](PythonExecutable& self, const nb::list& args) { return self.call(args); },
          "Runs the program and returns its outputs. It empties the list of arguments.")
      .def("run_recorded", &PythonExecutable::run_recorded,
           "As a call, but also describes the steps that ran.")
      .def("time_steps", &PythonExecutable::time_steps,
           "As a call, but gives the seconds that each step took by itself.")
      .def(
          "kernels",
          [](const PythonExecutable& self) {
            TF_CHECK(self.inspection != nullptr);
            return describe_kernels(*self.inspection, self.program());
          },
          "Describes how to launch each of its kernels alone.")
      .def_rw("inspection", &PythonExecutable::inspection)
      .def_rw("cuda_graphs", &PythonExecutable::cuda_graphs,
              "Whether CUDA graphs may replace launches.")
      .def_rw("conforms_inputs", &PythonExecutable::conforms_inputs,
              "Whether an input with other strides is copied, instead of refused.")
      .def_prop_ro("replayed_steps", &PythonExecutable::replayed_steps,
                   "How many steps have run as part of a CUDA graph.")
      .def_prop_ro("read_inputs", &PythonExecutable::read_inputs,
                   "The positions of the inputs that it looks at. The others may be anything.")
      .def_rw("folding", &PythonExecutable::folding,
              nb::for_getter(nb::sig("def folding(self) -> Executable | None")),
              "With frozen weights, what computes the inputs that follow the graph's own.")
      .def("__str__", [](const PythonExecutable& self) { return cat(self.program()); });
}

}  // namespace tilefuse::bindings
