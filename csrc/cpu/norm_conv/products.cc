// A block's products: for each band of outputs, each term, each chunk of channels and each position, one matrix
// product.
#include <algorithm>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/spans.h"
#include "cpu/norm_conv/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// A step is one chunk of channels of one term, for one band.
struct Steps {
  explicit Steps(const Job& its_job) : job(its_job) {}

  const Term& term(std::int64_t step) const { return job.tiling.terms[step / chunks]; }
  Range chunk(std::int64_t step) const {
    const std::int64_t first = step % chunks * job.cut.chunk;
    return {first, std::min(job.cut.chunk, job.cut.groups - first)};
  }
  const float* packed(std::int64_t band, std::int64_t step) const {
    return job.weights.at(band, term(step).tap / apart, chunk(step).first * job.loops.lanes);
  }
  // Shared weights are [bands][steps][rows of positions], the order in which they are read.
  std::int64_t shared_offset(std::int64_t band, std::int64_t step) const {
    return (band * count + step) * job.tiling.rows * row_floats;
  }

  // One row of positions: [columns][the chunk's channels][the band's groups] pixels.
  void transform(std::int64_t band, std::int64_t step, std::int64_t row, float* to) const {
    const std::int64_t kernels = chunk(step).count * job.loops.lanes * job.weights.band(band).count;
    job.transforms().weights(packed(band, step), kernels, row, to, column_floats);
  }

  // For direct sums on weights that were packed for Winograd's algorithm: one tap of each kernel.
  void pick(std::int64_t band, std::int64_t step, float* to) const {
    const std::int64_t kernels = chunk(step).count * job.loops.lanes * job.weights.band(band).count;
    job.loops.scatter(packed(band, step) + term(step).tap % apart * job.loops.lanes, apart, kernels, to, 1);
  }

  const Job& job;
  const std::int64_t apart = job.tiling.winograd() ? 1 : job.weights.taps_together();  // a term's packed weights
  const std::int64_t chunks = ceil_div(job.cut.groups, job.cut.chunk);
  const std::int64_t count = static_cast<std::int64_t>(job.tiling.terms.size()) * chunks;
  const std::int64_t column_floats =
      staggered(job.cut.chunk * job.loops.lanes * job.weights.band(0).count * job.loops.lanes);
  const std::int64_t row_floats = job.tiling.columns * column_floats;
};

class Multiplier {
 public:
  Multiplier(const Job& job, const Block& block, const float* inputs, const float* shared)
      : job_(job), block_(block), inputs_(inputs), shared_(shared) {}

  void run_row(std::int64_t band, std::int64_t row, float* products) {
    products_ = products;
    room_ = workspace(Room::kTask, steps_.row_floats);
    for (std::int64_t step = 0; step < steps_.count; ++step) {
      multiply({row, 1}, band, step, band, (step + 1) % steps_.count);
    }
  }

  void run(const Verdict& verdict, Range bands, const Block* next) {
    products_ = workspace(Room::kTask, layout_.floats + std::max(steps_.row_floats, output_room(job_, block_)));
    room_ = products_ + layout_.floats;
    if (tiling_.geometry.transposed) clear_unreached();
    std::vector<Span> spans;
    spans.reserve((job_.loops.band + ceil_div(job_.cut.groups, bands.count)) * lanes_ * block_.samples.count);
    for (std::int64_t index = bands.first; index < bands.end(); ++index) {
      const Range band = job_.weights.band(index);
      spans.clear();
      if (next != nullptr) list_outputs(job_, block_, band, spans);
      if (next != nullptr) list_inputs(job_, *next, part_of(job_.cut.groups, bands.count, index - bands.first), spans);
      const auto terms = std::max<std::int64_t>(static_cast<std::int64_t>(tiling_.terms.size()), 1);
      data_ = spread(spans.data(), spans.data() + spans.size(), work(band, job_.cut.groups) * terms);
      for (std::int64_t step = 0; step < steps_.count; ++step) {
        const bool last = step + 1 == steps_.count;
        multiply({0, tiling_.rows}, index, step, last ? (index + 1) % job_.cut.bands : index, last ? 0 : step + 1);
      }
      write_outputs(job_, block_, verdict, band, products_, room_);
    }
  }

 private:
  std::int64_t work(Range band, std::int64_t groups) const {
    return tiling_.rows * tiling_.columns * block_.count() * band.count * groups * lanes_;
  }

  const float* inputs_of(std::int64_t step) const {
    const Term& term = steps_.term(step);
    return inputs_ + term.input * block_.position_stride + steps_.chunk(step).first * block_.group_stride +
           term.slice * block_.tap_step * block_.slice_tiles() * lanes_;
  }

  void multiply(Range rows, std::int64_t index, std::int64_t step, std::int64_t next_index, std::int64_t next_step) {
    const Term& term = steps_.term(step);
    const Range chunk = steps_.chunk(step);
    // Shared weights are fetched a position ahead, packed ones a step ahead.
    const float* upcoming = steps_.packed(next_index, next_step);
    std::int64_t floats = steps_.chunk(next_step).count * lanes_ * job_.weights.floats(next_index);
    if (shared_ != nullptr) {
      upcoming = shared_ + steps_.shared_offset(index, step) + rows.first * steps_.row_floats + steps_.column_floats;
      floats = rows.count * steps_.row_floats;
    }
    const std::int64_t skipped = rows.first * tiling_.columns * block_.position_stride;
    Product product{inputs_of(step) + skipped,
                    block_.group_stride,
                    block_.position_stride,
                    nullptr,
                    steps_.packed(index, step),
                    steps_.column_floats,
                    products_ + (term.output + rows.first * tiling_.columns) * layout_.position_stride,
                    layout_.group_stride,
                    layout_.position_stride,
                    tiling_.columns,
                    block_.count(),
                    chunk.count,
                    job_.weights.band(index).count,
                    term.accumulate || chunk.first > 0,
                    reinterpret_cast<const char*>(upcoming),
                    ceil_div(floats * 4 * 256, rows.count * tiling_.columns * block_.count() * chunk.count),
                    &data_};
    if (tiling_.winograd() && block_.count() <= job_.transforms().few_tiles) {
      return job_.transforms().multiply(product, rows.first, rows.count);
    }
    for (std::int64_t row = rows.first; row < rows.end(); ++row, product.a = product.next_a) {
      if (shared_ != nullptr) {
        product.b = shared_ + steps_.shared_offset(index, step) + row * steps_.row_floats;
      } else if (tiling_.winograd()) {
        steps_.transform(index, step, row, room_);
        product.b = room_;
      } else if (steps_.apart > 1) {
        steps_.pick(index, step, room_);
        product.b = room_;
      }
      product.next_a =
          row + 1 < rows.end() ? product.a + tiling_.columns * product.a_step : inputs_of(next_step) + skipped;
      product.c = products_ + (term.output + row * tiling_.columns) * product.c_step;
      job_.loops.multiply(product);
    }
  }

  // A transposed convolution whose stride exceeds its kernel has outputs that no term reaches.
  void clear_unreached() const {
    std::vector<bool> reached(tiling_.output_positions);
    for (const Term& term : tiling_.terms) reached[term.output] = true;
    for (std::int64_t position = 0; position < tiling_.output_positions; ++position) {
      if (reached[position]) continue;
      std::fill_n(products_ + position * layout_.position_stride, layout_.position_stride, 0.0F);
    }
  }

  const Job& job_;
  const Block& block_;
  const float* inputs_;
  const float* shared_;
  const Tiling& tiling_ = job_.tiling;
  const Steps steps_{job_};
  const std::int64_t lanes_ = job_.loops.lanes;
  const Products layout_{job_, block_};
  float* products_ = nullptr;
  float* room_ = nullptr;
  Lookahead data_;
};

}  // namespace

const float* share_weights(const Job& job, const Pool& pool) {
  const Steps steps(job);
  float* shared = workspace(Room::kWeights, steps.shared_offset(job.cut.bands, 0));
  pool.for_each(job.cut.bands * steps.count, [&](std::int64_t task) {
    for (std::int64_t row = 0; row < job.tiling.rows; ++row) {
      steps.transform(task / steps.count, task % steps.count, row,
                      shared + steps.shared_offset(0, task) + row * steps.row_floats);
    }
  });
  return shared;
}

void multiply_row(const Job& job, const Block& block, std::int64_t band, std::int64_t row, const float* inputs,
                  const float* shared, float* products) {
  Multiplier(job, block, inputs, shared).run_row(band, row, products);
}

void make_outputs(const Job& job, const Block& block, const Verdict& verdict, Range bands, const float* inputs,
                  const float* shared, const Block* next) {
  Multiplier(job, block, inputs, shared).run(verdict, bands, next);
}

}  // namespace ortnorm::cpu::conv
