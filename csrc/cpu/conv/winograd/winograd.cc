// Winograd's algorithm: windows and weights are transformed so that one multiplication for each position of a tile does
// the work of many taps. transforms.h has the arithmetic, and screen.h says which tiles must be summed directly after
// all.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "cpu/conv/direct.h"
#include "cpu/conv/tiled/windows.h"
#include "cpu/conv/winograd/dilated.h"
#include "cpu/conv/winograd/screen.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/gemm/rounded.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// These were measured with benchmarks/layers.py, on cores with 32 KB of first-level cache and 512 KB or 1 MB of second.

// Transforming the weights costs about as much as multiplying 6 rows of A by them.
constexpr std::int64_t kBoxM = 96;
// With no more channels and filters than this together, a box is twice as large.
constexpr std::int64_t kNarrow = 64;
// Transformed weights up to this size are cheaper to read for each box than to make again.
constexpr std::int64_t kSharedBytes = 5 << 19;

// Times the largest weight that filters.h allows, no sum overflows.
constexpr Limits kFloatLimits = {-127, 70};
// An importance is a balance's factor times 2^20, and a block's norm is at most 2^9 times the largest input. So
// rounding refuses no block of such a tile, but for those that are 2^-20 of it or less.
constexpr Limits kRoundedLimits = {-10, 61};

// Rounding errors grow with the root of a block's length. The output's transform magnifies them about 5 times, or 11
// times with the points of a doubled input.
gemm::RoundedDepth rounded_depth(const Scheme& scheme, std::int64_t channels) {
  return gemm::rounded_depth(channels, scheme.transform == Transform::k3x3Doubled ? 32 : 64);
}

AxisPlan winograd_axis(const Axis& axis, const TransformSize& size, std::int64_t pieces = 1, std::int64_t phases = 1) {
  const std::int64_t outputs = size.outputs * phases;
  const std::int64_t window = (outputs - 1) * size.stride + 1 + (pieces * size.taps - 1) * phases;
  const Tiles tiles{outputs, window, 1, -axis.before, outputs * size.stride, ceil_div(axis.output, outputs)};
  AxisPlan plan{tiles, {}, pieces, size.positions, size.positions, size.positions, phases, pieces};
  for (std::int64_t piece = 0; piece < pieces; ++piece) plan.links.push_back({piece, 0, 0});
  return plan;
}

Tiling tiling_of(Geometry geometry, const Scheme& scheme) {
  auto& [depth, height, width] = geometry.axes;
  const bool is_square = scheme.down.taps > 1;
  // An image's rows lie as a volume's slices do, and taps in depth share their transformed input.
  if (!is_square && height.kernel > 1) std::swap(depth, height);
  return {geometry,
          {direct_axis(depth, false), is_square ? winograd_axis(height, scheme.down) : direct_axis(height, false),
           winograd_axis(width, scheme.along, scheme.pieces, scheme.phases)}};
}

// Whether the weights are transformed once for the call, and not for each box.
bool shares_weights(const Convolution& convolution, const Tiling& tiling) {
  const auto& kernels = loops_for<gemm::Kernels>(convolution.isa);
  const Geometry& geometry = tiling.geometry;
  const auto whole = [&](std::int64_t count) { return ceil_div(count, kernels.lanes) * kernels.lanes; };
  const auto matrices = static_cast<std::int64_t>(tiling.terms.size()) * tiling.position_rows * tiling.position_columns;
  const std::int64_t bytes =
      matrices * whole(geometry.channels) * whole(geometry.filters) * kernels.interleaved.element_bytes;
  const auto& [depth, height, width] = tiling.tiles;
  const std::int64_t tiles = geometry.samples * depth.count * height.count * width.count * tiling.phases;
  // Many threads need many boxes. Those are few tiles each, which cannot hide reading large weights.
  const bool has_small_boxes = convolution.threads > 2 && tiles >= 4 * convolution.threads && bytes <= kSharedBytes / 4;
  return (bytes <= kSharedBytes && tiles >= 2 * kBoxM) || has_small_boxes;
}

BoxSize box_size(const Convolution& convolution, const Tiling& tiling) {
  if (!shares_weights(convolution, tiling)) return {kBoxM, true};
  return {tiling.geometry.channels + tiling.geometry.filters <= kNarrow ? 2 * kBoxM : kBoxM};
}

BoxSize rounded_box_size(const Convolution& /*convolution*/, const Tiling& /*tiling*/) { return {kBoxM, true, true}; }

class Winograd final : public TiledGemm {
 public:
  Winograd(const Convolution& convolution, const Scheme& scheme, bool rounds)
      : TiledGemm(convolution, tiling_of(convolution.geometry, scheme), rounds ? rounded_box_size : box_size,
                  convolution.threads),
        scheme_(scheme) {
    if (const auto& balance = convolution.weights.balance; balance && rounds) {
      use_rounding(*balance);
    } else if (shares_weights(convolution, tiling_)) {
      share_weights();
    }
  }

  void run() {
    run_all_boxes();
    std::vector<Patch> patches;
    for (std::int64_t box = 0; box < partition_.boxes; ++box)
      patches.insert(patches.end(), verdicts_[box].direct.begin(), verdicts_[box].direct.end());
    // These overwrite what was stored. The 1 only sizes the patches, which still run on the pool.
    if (!patches.empty()) Direct(convolution_, tiling_.geometry, 1).run_patches(std::move(patches));
  }

 private:
  void use_rounding(const gemm::Balance& balance) {
    const auto depth = rounded_depth(scheme_, tiling_.geometry.channels);
    rounded_ = &convolution_.weights.rounded_transforms.get(b_, transforms_.weights, balance, depth, tiling_,
                                                            convolution_.isa, convolution_.pool);
    importance_ = rounded_->importance.data();
  }

  void pack_a(const TileBox& box, Range blocks, std::int64_t part, float* a) override {
    const std::int64_t tiles = box.tiles[kWidth].count;
    Windows windows(reader_, tiling_, box, lanes_, true, (tiles + 1) * tiling_.input_positions * lanes_);
    Meter meter(tiling_, box, windows.rows, windows.columns);
    const std::int64_t runs = scheme_.pieces * scheme_.phases;
    const std::vector<std::int64_t> deinterleaved =
        runs > 1 ? run_columns(windows.columns.table, tiles) : std::vector<std::int64_t>{};
    const std::vector<std::int64_t>& columns = runs > 1 ? deinterleaved : windows.columns.table;
    const std::size_t length = columns.size() / runs;
    const auto measure = [&](std::int64_t block, std::int64_t slice, std::int64_t row, const float* vectors,
                             std::int64_t count) {
      own_loops_.measure(vectors, count, importance_ + block * lanes_, meter.at(slice, row));
    };
    const auto transform = [&](const std::vector<const float*>& rows, float* to) {
      for (std::size_t at = 0; at < columns.size(); at += length, to += tiles * lanes_) {
        transforms_.input({rows.data(), &columns[at], tiles}, windows.scratch, to, box.position_stride);
      }
    };
    windows.for_each(blocks, a, measure, transform);

    // The task that is the last to pack a part of the box screens it.
    const std::int64_t parts = partition_.pack_parts;
    const std::int64_t size = Field(tiling_, box).count;
    Scratch<Magnitude, 16384> own(parts == 1 ? size : 0);
    Magnitude* const fields = parts == 1 ? own.data() : shared_fields_.data() + box.index * parts * largest_field_;
    meter.write_field(fields + part * size);
    if (parts == 1 || ++packed_parts_[box.index] == parts) {
      verdicts_[box.index] =
          screen(tiling_, box, own_loops_, rounded_ != nullptr ? kRoundedLimits : kFloatLimits, fields, parts);
    }
  }

  // A 1-D convolution's columns as [pieces][phases] runs, each of which a plain transform can slide along.
  std::vector<std::int64_t> run_columns(const std::vector<std::int64_t>& table, std::int64_t tiles) const {
    const auto [outputs, taps, positions, stride] = scheme_.along;
    const std::int64_t length = tiles * outputs + taps - 1;
    std::vector<std::int64_t> columns;
    columns.reserve(scheme_.pieces * scheme_.phases * length);
    for (std::int64_t piece = 0; piece < scheme_.pieces; ++piece) {
      for (std::int64_t phase = 0; phase < scheme_.phases; ++phase) {
        for (std::int64_t i = 0; i < length; ++i) columns.push_back(table[(piece * taps + i) * scheme_.phases + phase]);
      }
    }
    return columns;
  }

  const float* packed_b(const Step& step) const override {
    return b_.at(step.panel, step.term.weights * b_.together(), step.blocks.first * lanes_);
  }

  // One row of positions: [columns][the step's channels][the panel's vectors].
  void transform_weights(const Step& step, std::int64_t row, float* to) const {
    transforms_.weights(packed_b(step), step.blocks.count * lanes_, b_.panel(step.panel).count, row, to,
                        position_floats_);
  }

  // Shared weights are [panels][steps][rows of positions], the order in which they are read.
  float* shared_row(const Step& step, std::int64_t row) const {
    return shared_ + ((step.panel * steps() + step.index) * tiling_.position_rows + row) * row_floats_;
  }

  void share_weights() {
    shared_ = workspace(Workspace::kB, b_.panels() * steps() * tiling_.position_rows * row_floats_);
    const std::int64_t rows = tiling_.position_rows;
    convolution_.pool.for_ranges(b_.panels() * steps() * rows, row_floats_ * 4,
                                 [&](std::int64_t first, std::int64_t count) {
                                   for (std::int64_t index = first; index < first + count; ++index) {
                                     const Step each = step(index / rows / steps(), index / rows % steps());
                                     transform_weights(each, index % rows, shared_row(each, index % rows));
                                   }
                                 });
  }

  void multiply(gemm::Product& product, const Step& step, Range rows, float* scratch) const override {
    if (shared_ != nullptr) {  // These are prefetched a position ahead, where packed weights are a step ahead.
      gemm::prefetch_b(product, shared_row(step, rows.first) + position_floats_, rows.count * row_floats_,
                       rows.count * tiling_.position_columns);
    }
    if (product.m <= transforms_.small_m) return transforms_.multiply(product, rows.first, rows.count);
    const float* const next_step_a = product.next_a;
    for (std::int64_t row = rows.first; row < rows.end(); ++row) {
      if (shared_ == nullptr) transform_weights(step, row, scratch);
      product.b = shared_ == nullptr ? scratch : shared_row(step, row);
      product.next_a = row + 1 < rows.end() ? product.a + product.batch * product.a_batch_stride : next_step_a;
      kernels_.interleaved.run(product);
      product.a = product.next_a;
      product.c += product.batch * product.c_batch_stride;
    }
  }

  const float* assemble(const TileRows& rows, float* vectors, float* scratch) const override {
    const std::int64_t tiles = rows.box.tiles[kWidth].count;
    const std::int64_t phases = scheme_.phases;
    if (phases == 1) {
      for (std::int64_t row = 0; row < rows.count; ++row) {
        transforms_.output(rows.c + row * tiles * lanes_, rows.position_stride, tiles, scratch,
                           vectors + row * scheme_.down.outputs * rows.width * lanes_, rows.width);
      }
    } else {
      const std::int64_t count = tiles * scheme_.along.outputs;
      for (std::int64_t phase = 0; phase < phases; ++phase) {
        transforms_.output(rows.c + phase * tiles * lanes_, rows.position_stride, tiles, scratch + count * lanes_,
                           scratch, count);
        kernels_.copy_vectors(scratch, 1, count, vectors + phase * lanes_, phases);
      }
    }
    const std::vector<std::uint8_t>& zeros = verdicts_[rows.box.index].zeros;
    for (std::int64_t index = 0; !zeros.empty() && index < rows.outputs; ++index) {
      if (zeros[rows.first_output + index] != 0) loops_.zero_lanes_from(vectors + index * lanes_, 1, 0);
    }
    return vectors;
  }

  const Scheme& scheme_;
  const WinogradLoops& own_loops_ = loops_for<WinogradLoops>(convolution_.isa);
  const Transforms& transforms_ = own_loops_.transforms[static_cast<int>(scheme_.transform)];
  const std::int64_t position_floats_ = b_position_floats();
  const std::int64_t row_floats_ = b_row_floats();
  float* shared_ = nullptr;
  const float* importance_ = convolution_.weights.importance.data();
  // For each box:
  std::vector<Verdict> verdicts_ = std::vector<Verdict>(partition_.boxes * partition_.copies);
  std::vector<std::atomic<std::int64_t>> packed_parts_ =
      std::vector<std::atomic<std::int64_t>>(partition_.pack_parts == 1 ? 0 : partition_.boxes);
  const std::int64_t largest_field_ = Field(tiling_, partition_.box(0)).count;
  Scratch<Magnitude> shared_fields_{
      partition_.pack_parts == 1 ? 0 : partition_.boxes * partition_.pack_parts * largest_field_};
};

template <bool Rounds>
std::optional<Work> work(const Problem& problem) {
  if (!problem.scheme || (Rounds && !(problem.may_round && problem.geometry.channels >= gemm::kLeastRounded)))
    return std::nullopt;
  const Scheme& scheme = *problem.scheme;
  const bool is_dilated = has_phases(problem.geometry, scheme);
  const Geometry geometry = is_dilated ? phases_of(problem.geometry) : problem.geometry;
  const auto& [depth, height, width] = geometry.axes;
  const double rows = product_of(geometry.samples, depth.output, ceil_div(height.output, scheme.down.outputs));
  const double tiles = product_of(rows, ceil_div(width.output, scheme.along.outputs * scheme.phases), scheme.phases);
  const std::int64_t positions = scheme.down.positions * scheme.along.positions;
  const double matrices = product_of(ceil_div(geometry.taps(), scheme.taps()), positions);
  const double blocks = problem.vectors(geometry.channels);
  const double filters = problem.vectors(geometry.filters);
  const double weights = product_of(matrices, blocks, problem.lanes, filters);
  const bool is_shared = product_of(weights, problem.lanes, sizeof(float)) <= kSharedBytes;
  // Copying a row of a phase, in the time that transforming a vector takes.
  const double copies = is_dilated ? product_of(geometry.samples, depth.output, height.input, width.input + 8,
                                                geometry.channels + geometry.filters, 0.25)
                                   : 0;
  const bool joins_samples = Tiling::joins_samples(depth.kernel * height.kernel / scheme.down.taps, scheme.pieces);
  const double apart = joins_samples ? 1 : product_of(geometry.samples);
  const double boxes = apart * std::ceil(tiles / apart / kBoxM);
  if (Rounds) {
    const auto k_blocks = static_cast<double>(rounded_depth(scheme, geometry.channels).blocks);
    return Work{product_of(tiles, weights, stalled(tiles * std::min(filters, 2.0))),
                product_of(tiles, matrices, k_blocks, filters),
                product_of(tiles, positions, scheme.pieces, blocks) + copies,
                product_of(tiles, positions, filters),
                product_of(weights, problem.lanes, boxes) * 8 / (8 + tiles / boxes),
                rows * (blocks + filters),
                product_of(boxes, matrices, filters),
                product_of(tiles + 2, positions, scheme.pieces, k_blocks)};
  }
  return Work{tiles * weights, product_of(tiles, matrices, std::ceil(blocks / 16), filters),
              product_of(tiles, positions, scheme.pieces, blocks) + copies, product_of(tiles, positions, filters),
              product_of(weights, scheme.down.taps, is_shared ? std::min(0.6 * tiles, 1.0) : boxes),
              rows * (blocks + filters),
              // A few tiles wait for the transformed weights, which a single one never stores.
              tiles > 1 ? product_of(weights, boxes) * 4 / (4 + tiles / boxes) : 0,
              product_of(geometry.samples, geometry.output_plane())};  // Each is screened.
}

template <bool Rounds>
void run(const Convolution& convolution) {
  const auto& scheme = convolution.weights.scheme;
  if (!scheme) return;
  if (has_phases(convolution.geometry, *scheme)) return run_by_phases(convolution, run<Rounds>);
  Winograd(convolution, *scheme, Rounds).run();
}

}  // namespace

constexpr Algorithm kWinograd = {"winograd", work<false>, run<false>};
constexpr Algorithm kRoundedWinograd = {"rounded_winograd", work<true>, run<true>, &kWinograd};

}  // namespace ortnorm::cpu::conv
