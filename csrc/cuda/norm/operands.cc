#include "cuda/norm/operands.h"

#include <algorithm>
#include <vector>

#include "core/broadcast.h"
#include "cuda/norm/gather.h"
#include "cuda/runtime/launch.h"

namespace ortnorm::cuda {
namespace {

// Neighbouring axes along which a tensor varies, or is repeated.
struct Run {
  std::int64_t size;
  bool varies;
};

// The runs, innermost first, that make up the width, the lines and the planes of a view.
struct Runs {
  Run runs[kMaxRank + 2];
  int starts[4] = {};

  Runs(const Dims& tensor, const Dims& shape, const View& view) {
    Broadcast<1> map = Broadcast<1>::of(shape, {&tensor});
    int axis = 0;
    int count = 0;
    int level = 0;
    for (std::int64_t left : {view.width, view.lines, view.planes}) {
      while (left > 1) {
        const std::int64_t size = std::min(left, map.sizes[axis]);
        runs[count++] = {size, map.strides[0][axis] != 0};
        left /= size;
        map.sizes[axis] /= size;
        if (map.sizes[axis] == 1) ++axis;
      }
      starts[++level] = count;
    }
  }

  Run* begin(int level) { return runs + starts[level]; }
  Run* end(int level) { return runs + starts[level + 1]; }

  // The sizes of the tensor, outermost first.
  Dims stored() const {
    Dims dims = Dims::ones(starts[3]);
    for (int index = 0; index < starts[3]; ++index) {
      if (runs[index].varies) dims[starts[3] - 1 - index] = runs[index].size;
    }
    return dims;
  }
};

constexpr int kWidth = 0;
constexpr int kLines = 1;
constexpr int kPlanes = 2;

bool varies(const Run& run) { return run.varies; }

// An Operand varies along all of the width or none of it, likewise the lines, and along one stretch of the planes.
void fill_gaps(Runs& runs) {
  for (const int level : {kWidth, kLines, kPlanes}) {
    const auto varying = std::count_if(runs.begin(level), runs.end(level), varies);
    if (varying <= (level == kPlanes ? 1 : 0)) continue;
    std::for_each(runs.begin(level), runs.end(level), [](Run& run) { run.varies = true; });
  }
}

std::vector<const Tensor*> nonempty_parts(const Inputs& in) {
  std::vector<const Tensor*> parts;
  if (in.x.shape.count() != 0) parts.push_back(&in.x);
  for (const Tensor& part : in.more) {
    if (part.shape.count() != 0) parts.push_back(&part);
  }
  return parts;
}

void join(const NormPlan& plan, const std::vector<const Tensor*>& parts, void* to, const Context& context) {
  const int rank = plan.joined.rank();
  auto* next = static_cast<char*>(to);
  for (const Tensor* part : parts) {
    const std::int64_t run = part->shape.count(plan.axis, rank);
    scatter_runs(*part, run, plan.joined.count(plan.axis, rank), next, context);
    next += run * size_of(part->type);
  }
}

}  // namespace

Operand dense_operand(const void* data, DType type, std::int64_t lines, std::int64_t width) {
  if (data == nullptr) return {};
  const std::int64_t bytes = size_of(type);
  // An Operand serves inputs and outputs alike; the kernels write through sum and y only.
  return {static_cast<char*>(const_cast<void*>(data)),
          1,
          0,
          lines * width * bytes,
          width * bytes,
          0,
          static_cast<int>(bytes),
          type,
          true};
}

Operand broadcast_operand(const Tensor& tensor, const Dims& shape, const View& view, const Context& context) {
  if (!tensor) return {};
  Runs runs(tensor.shape, shape, view);
  const Tensor given{tensor.type, tensor.data, runs.stored()};
  fill_gaps(runs);
  const void* data = tensor.data;
  if (const Dims filled = runs.stored(); filled != given.shape) {
    void* copy = context.allocate(filled.count() * size_of(tensor.type));
    expand(given, filled, copy, context);
    data = copy;
  }

  const bool along_width = std::any_of(runs.begin(kWidth), runs.end(kWidth), varies);
  const bool along_lines = std::any_of(runs.begin(kLines), runs.end(kLines), varies);
  Operand operand = dense_operand(data, tensor.type, along_lines ? view.lines : 1, along_width ? view.width : 1);
  if (!along_width) operand.step_bytes = 0;
  if (!along_lines) operand.line_bytes = 0;
  const Run* first = std::find_if(runs.begin(kPlanes), runs.end(kPlanes), varies);
  if (first == runs.end(kPlanes)) {
    operand.plane_bytes = 0;
  } else {
    if (first != runs.begin(kPlanes)) operand.repeat = runs.begin(kPlanes)->size;
    if (!(runs.end(kPlanes) - 1)->varies) operand.period = first->size;
    operand.plain = operand.repeat == 1 && operand.period == 0;
  }
  return operand;
}

void describe_source(const NormPlan& plan, void* y, Job& job, const Context& context) {
  const View& view = job.view;
  const DType type = plan.in.x.type;
  const std::vector<const Tensor*> parts = nonempty_parts(plan.in);
  const bool broadcasts = plan.joined.count() != plan.shape.count();
  const bool along_width = plan.channels_last || plan.spatial() == 1;
  const bool channels_in_view = (along_width ? view.width : view.lines) == plan.channels();

  if (parts.size() > 1 && parts.size() <= kMaxParts && channels_in_view && !broadcasts) {
    std::int64_t begin = 0;
    for (const Tensor* tensor : parts) {
      const std::int64_t end = begin + tensor->shape[plan.axis];
      Part& part = job.parts[job.part_count++];
      part = along_width ? Part{{}, 0, view.lines, begin, end} : Part{{}, begin, end, 0, view.width};
      part.operand = dense_operand(tensor->data, type, part.bottom - part.top, part.right - part.left);
      begin = end;
    }
    return;
  }

  // Y can hold the whole input on its way, since a tile is read before it is written. It is not X here: it is larger.
  const auto room = [&](const Dims& shape, bool last) {
    return last && plan.y_type == type ? y : context.allocate(shape.count() * size_of(type));
  };
  const void* data = parts[0]->data;
  if (parts.size() > 1) {
    void* joined = room(plan.joined, !broadcasts);
    join(plan, parts, joined, context);
    data = joined;
  }
  if (broadcasts) {
    void* expanded = room(plan.shape, true);
    expand({type, data, plan.joined}, plan.shape, expanded, context);
    data = expanded;
  }
  job.parts[job.part_count++] = {dense_operand(data, type, view.lines, view.width), 0, view.lines, 0, view.width};
}

}  // namespace ortnorm::cuda
