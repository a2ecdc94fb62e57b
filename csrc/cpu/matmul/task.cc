#include "cpu/matmul/task.h"

#include <algorithm>

#include "cpu/gemm/rounded.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::matmul {
namespace {

constexpr std::int64_t kCachedFloats = 256 << 10;

// For each K block, the rows are read, and then each panel runs down them.
class Task {
 public:
  Task(const Job& job, Range rows, Range panels, bool writes)
      : job_(job), rows_(rows), panels_(panels), source_(job.reader, rows, writes) {
    if (job.rounding != nullptr) std::fill_n(refused_, rows.count, false);
  }

  void run() {
    for (std::int64_t block = 0; block < layout_.blocks(); ++block) run_block(block);
    if (job_.rounding != nullptr) redo_refused_rows();
  }

 private:
  Rows::Block read(Range ks) {
    const Rows::Block rows = source_.read(ks, job_.rounding == nullptr);
    if (job_.rounding == nullptr) return rows;
    depth_ = gemm::rounded_depth(ks.count);
    const std::int64_t stride = row_stride(depth_);
    float* const to = workspace(Workspace::kB, rows_.count * stride);
    job_.rounding->round_rows(
        {rows.values, rows_.count, ks.count, rows.stride, job_.packed->balance().of_data(ks.first).of_k}, depth_, to,
        stride, refused_);
    return {to, stride};
  }

  void run_block(std::int64_t block) {
    const PackedWeights* const packed = job_.packed;
    const Range ks = layout_.block(block);
    const bool is_last = block + 1 == layout_.blocks();
    const std::int64_t at_once = kColumnsAtOnce / width_;
    const std::int64_t size = packed != nullptr ? packed->panel_floats(layout_, block) : ks.count * width_;
    float* const own = packed != nullptr ? nullptr : workspace(Workspace::kB, ks.count * kColumnsAtOnce);
    const float* const first = packed != nullptr ? packed->at(layout_, block, panels_.first) : own;
    // A single pass has no time to spare for prefetching weights that are likely in the cache.
    const bool fetches = rows_.count > 2 * job_.kernels.few_rows || size * layout_.panels() > kCachedFloats;
    const auto [a, stride] = read(ks);
    for (std::int64_t done = 0, count = 0; done < panels_.count; done += count) {
      const std::int64_t index = panels_.first + done;
      const std::int64_t columns = layout_.panel(index).columns.count;
      const bool pairs = rows_.count <= job_.kernels.few_rows && done % 2 == 0 && done + 1 < panels_.count &&
                         columns + layout_.panel(index + 1).columns.count == 2 * width_;
      count = pairs ? 2 : 1;
      if (own != nullptr && done % at_once == 0)
        layout_.pack(ks, {index, std::min(at_once, panels_.count - done)}, own);
      gemm::StripProduct products[2];
      for (std::int64_t i = 0; i < count; ++i) {
        const float* const b = first + ((own != nullptr ? done % at_once : done) + i) * size;
        float* const c = strip(done + i);
        products[i] = {a, stride, 1, b, rows_.count, ks.count, columns, c, width_, block > 0 ? c : nullptr};
      }
      if (packed != nullptr && fetches) {
        const bool turns = done + 1 == panels_.count && !is_last;
        products[0].next_b = turns ? packed->at(layout_, block + 1, panels_.first) : products[0].b + size;
      }
      Writer::Ending endings[2];
      for (int i = 0; is_last && i < count; ++i) job_.writer.prepare(index + i, rows_, products[i], endings[i]);
      multiply(products, pairs);
      for (int i = 0; is_last && i < count; ++i) job_.writer.finish(endings[i], strip(done + i));
    }
  }

  void multiply(const gemm::StripProduct (&products)[2], bool both) const {
    if (const gemm::RoundingKernels* rounding = job_.rounding) {
      both ? rounding->multiply_pair(products[0], products[1], depth_) : rounding->multiply(products[0], depth_);
    } else {
      both ? job_.kernels.multiply_pair(products[0], products[1]) : job_.kernels.multiply(products[0]);
    }
  }

  // In float32, from the weights as they are stored. A run of such rows is cut where any task could be.
  void redo_refused_rows() const {
    const Job exact{layout_, nullptr, nullptr, job_.reader, job_.writer, job_.kernels};
    const bool* const end = refused_ + rows_.count;
    for (const bool* first = std::find(+refused_, end, true); first != end; first = std::find(first, end, true)) {
      const std::int64_t row = first - refused_;
      const std::int64_t run = std::find(first, end, false) - first;
      const std::int64_t count = row % kRowUnit == 0 ? run : std::min(run, kRowUnit - row % kRowUnit);
      Task(exact, {rows_.first + row, count}, panels_, false).run();
      first += count;
    }
  }

  // The sums of the task's panel of that number. With one K block, two take turns.
  float* strip(std::int64_t number) const { return sums_ + (keeps_sums_ ? number : number % 2) * rows_.count * width_; }

  const Job& job_;
  const Layout& layout_ = job_.layout;
  const std::int64_t width_ = layout_.width();
  const bool keeps_sums_ = layout_.blocks() > 1;
  const Range rows_;
  const Range panels_;
  Rows source_;
  float* const sums_ = workspace(Workspace::kTask, (keeps_sums_ ? panels_.count : 2) * rows_.count * width_);
  gemm::RoundedDepth depth_{};
  bool refused_[kMaxRows];
};

}  // namespace

void run_task(const Job& job, Range rows, Range panels) { Task(job, rows, panels, panels.first == 0).run(); }

}  // namespace ortnorm::cpu::matmul
