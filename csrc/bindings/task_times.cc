#include "bindings/task_times.h"

#include <pybind11/stl.h>

#include <chrono>
#include <utility>

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "cpu/runtime/dispatch.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// The seconds of each task of each parallel loop, when the call is cut for that many threads and runs on one. What the
// caller does between the loops comes last, as a loop of one task.
std::vector<std::vector<double>> task_times(const std::string& op, const std::vector<py::object>& inputs,
                                            const Attributes& attributes, const std::vector<std::size_t>& wanted,
                                            int threads) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  struct Times {
    std::vector<std::vector<double>> loops;
    Seconds in_loops{};
  } times;
  const auto time_tasks = [](void* host, cpu::Pool::Task task, std::size_t count, void* closure) {
    const auto start = Clock::now();
    std::vector<double>& loop = static_cast<Times*>(host)->loops.emplace_back(count);
    auto last = Clock::now();
    for (std::size_t index = 0; index < count; ++index) {
      task(closure, index);
      const auto now = Clock::now();
      loop[index] = Seconds(now - std::exchange(last, now)).count();
    }
    static_cast<Times*>(host)->in_loops += last - start;
  };
  const Operator& entry = find_operator(op);
  Arrays arrays(entry.schema.name, false);
  Node node = node_of(entry.schema, attributes);
  node.constant = [&](std::size_t index) {
    return index < inputs.size() ? arrays.input(entry.schema.input(index).name, inputs[index]) : Tensor{};
  };
  const cpu::Context context{cpu::select_isa(), {time_tasks, &times, threads}};
  const auto kernel = entry.cpu.create(node, context);
  const py::object out = py::none();
  for (int run = 0; run < 2; ++run) {  // The first warms the caches.
    times = {};
    PythonCall call(entry.schema, inputs, wanted, out, arrays);
    const auto start = Clock::now();
    kernel->run(call, context);
    times.loops.push_back({Seconds(Clock::now() - start - times.in_loops).count()});
  }
  return times.loops;
}

}  // namespace

void define_task_times(py::module_& module) { module.def("task_times", task_times); }

}  // namespace ortnorm::bindings
