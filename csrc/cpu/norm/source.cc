#include "cpu/norm/source.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {

// Parts that interleave finely are not worth reading where they are.
bool Source::always_stages(const NormPlan& plan) {
  return plan.adds_or_repeats() || (!plan.in.more.empty() && (plan.channels_last || plan.inner < kMinRun));
}

Source::Source(const NormPlan& plan, const Outputs& outputs, const Isa& isa, const Hook* head)
    : element_(size_of(plan.in.x.type)),
      count_(plan.shape.count()),
      x_(plan.in.x.data),
      add_(plan.in.x.type == DType::kFloat64 ? loops_for<ByType<Kernels>>(isa).float64.add
                                             : loops_for<Kernels, float>(isa, plan.in.x.type).add),
      head_(head),
      staged_(outputs[Out::kSum] != nullptr ? outputs[Out::kSum] : outputs[Out::kY]),
      always_staged_(outputs[Out::kSum] != nullptr || head != nullptr || always_stages(plan)) {
  const auto join = [&](const Tensor& part) {
    const std::int64_t size = part.shape.count(plan.axis, part.shape.rank());
    if (size > 0) parts_.push_back({part.data, period_, size});
    period_ += size;
  };
  if (!plan.in.more.empty()) {
    join(plan.in.x);
    for (const Tensor& part : plan.in.more) join(part);
  }
  if (plan.adds_or_repeats()) {
    static constexpr double kZero = 0;  // in every float type. Adding it is what repeats the data.
    const Tensor zero{plan.in.x.type, &kZero, {}};
    const Tensor* first = plan.has_addend() ? &plan.in.skip : &zero;
    const Tensor* second = &plan.in.skip_bias;
    if (!*first) std::swap(first, second);
    addends_[0] = first->data;
    addends_[1] = *second ? second->data : nullptr;
    map_ = Broadcast<3>::of(plan.shape, {&plan.joined, &first->shape, *second ? &second->shape : &first->shape});
  }
  if (always_staged_ && outputs[Out::kSum] == nullptr && plan.y_type != plan.in.x.type) {
    staged_ = spare_.reserve(count_ * element_);
  }
  if (addends_[0] != nullptr && parts_.empty() && plan.joined == plan.shape) {
    origin_ =
        static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(x_) - reinterpret_cast<std::uintptr_t>(staged_));
  }
}

Source::Place Source::locate(std::int64_t index) const {
  if (parts_.empty()) return {advance(x_, index * element_), count_ - index};
  const std::int64_t within = index % period_;
  const Part& part = *std::partition_point(parts_.begin(), parts_.end(),
                                           [within](const Part& p) { return p.begin + p.size <= within; });
  const std::int64_t offset = within - part.begin;
  return {advance(part.data, (index / period_ * part.size + offset) * element_), part.size - offset};
}

void Source::copy_joined(std::int64_t begin, std::int64_t count, void* to) const {
  for (std::int64_t done = 0; done < count;) {
    const Place place = locate(begin + done);
    const std::int64_t length = std::min(place.extent, count - done);
    std::memmove(advance(to, done * element_), place.data, length * element_);
    done += length;
  }
}

void Source::add(std::int64_t begin, std::int64_t count, void* to) const {
  map_.for_each_run(begin, count, [&](std::int64_t done, std::int64_t length, const auto& at) {
    void* sum = advance(to, done * element_);
    const auto addend = [&](int k) {
      return Addend{addends_[k - 1] ? advance(addends_[k - 1], at[k] * element_) : nullptr, map_.step(k)};
    };
    const Place place = locate(at[0]);
    const bool straddles = map_.step(0) != 0 && place.extent < length;
    if (straddles) copy_joined(at[0], length, sum);
    add_({straddles ? sum : place.data, map_.step(0)}, addend(1), addend(2), sum, length);
  });
}

void Source::make(std::int64_t begin, std::int64_t count, void* to) const {
  if (addends_[0] != nullptr) add(begin, count, to);
  if (head_ != nullptr) return head_->apply(addends_[0] != nullptr ? to : nullptr, begin, count, to);
  if (addends_[0] == nullptr) copy_joined(begin, count, to);
}

const void* Source::in_place(std::int64_t begin, std::int64_t span) const {
  if (always_staged_) return nullptr;
  const Place place = locate(begin);
  return place.extent >= span ? place.data : nullptr;
}

Tile Source::stage(const Region& region) const {
  if (const void* x = in_place(region.begin, region.span())) return {x, region.rows, region.width, region.stride};
  const bool dense = region.width == region.stride;
  for (std::int64_t row = 0; row < (dense ? 1 : region.rows); ++row) {
    const std::int64_t begin = region.begin + row * region.stride;
    make(begin, dense ? region.span() : region.width, advance(staged_, begin * element_));
  }
  return {advance(staged_, region.begin * element_), region.rows, region.width, region.stride};
}

Tile Source::view(const Region& region) const {
  const void* x = in_place(region.begin, region.span());
  return {x != nullptr ? x : advance(staged_, region.begin * element_), region.rows, region.width, region.stride};
}

std::optional<Summands> Source::summands(std::int64_t begin, std::int64_t width) const {
  if (!parts_.empty() || head_ != nullptr) return std::nullopt;
  Summands in{advance(x_, begin * element_), {}, {}, advance(staged_, begin * element_)};
  if (addends_[0] == nullptr) return always_staged_ ? std::nullopt : std::optional(in);
  const auto row_step = [&](int k) { return map_.rank == 1 ? width : map_.strides[k][1]; };
  if (map_.rank > 2 || (map_.rank == 2 && map_.sizes[0] != width) || row_step(0) == 0) return std::nullopt;
  if (map_.step(0) == 0 || map_.step(1) == 0 || map_.step(2) == 0) return std::nullopt;
  const auto addend = [&](int k) {
    const void* data = addends_[k - 1];
    return Addend{data != nullptr && row_step(k) != 0 ? advance(data, begin * element_) : data, row_step(k)};
  };
  in.skip = addend(1);
  in.skip_bias = addend(2);
  return in;
}

std::int64_t Source::extent(std::int64_t begin) const { return always_staged_ ? count_ - begin : locate(begin).extent; }

}  // namespace ortnorm::cpu
