#include "cpu/conv/pointwise/sparse.h"

#include <algorithm>

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kPieceFloats = 2048;  // of one panel's weights
constexpr std::int64_t kLongestPiece = 64;
constexpr double kLeastDensity = 0.3;  // A box that would gain only below this is not worth sampling.

}  // namespace

double sparse_time(double density, std::int64_t places, std::int64_t channels, std::int64_t filters,
                   std::int64_t lanes) {
  const double caution = lanes == 8 ? 0 : 0.25;  // Only AVX2 has been timed.
  return 0.12 + 1.2 * density + 8 / product_of(channels) + 8 / product_of(filters) + 2 / product_of(places) + caution;
}

bool SparseBox::pays(const Box& box, std::int64_t filters, const Isa& isa) {
  const auto gains = [&](double density) {
    return sparse_time(density, box.places.count, box.channels, filters, loops_for<gemm::Kernels>(isa).lanes) < 1;
  };
  return gains(kLeastDensity) &&
         gains(loops_for<SparseLoops>(isa).density(box.x, box.offsets.data(), box.channels, box.places.count));
}

// A K block is cut into equal pieces, and each is followed by its masks.
template <class F>
void SparseBox::for_each_piece(const F& f) const {
  const std::int64_t longest = std::min(kLongestPiece, kPieceFloats / b_.row_stride(0));
  const std::int64_t size = b_.k_block_vectors() * lanes_;
  const std::int64_t places = ceil_div(box_.places.count, lanes_) * lanes_;
  float* values = c_ + 3 * c_floats_;
  for (std::int64_t first = 0; first < box_.channels; first += size) {
    const Range block{first, std::min(size, box_.channels - first)};
    const std::int64_t step = ceil_div(block.count, ceil_div(block.count, longest));
    for (std::int64_t channel = first; channel < block.end(); channel += step) {
      const std::int64_t k = std::min(step, block.end() - channel);
      f(channel, SparsePiece{k, box_.places.count, values, values + k * places}, block);
      values += (k + 2) * places;
    }
  }
}

SparseBox::SparseBox(const Box& box, const gemm::PackedB& b, const Isa& isa)
    : box_(box),
      b_(b),
      isa_(isa),
      loops_(loops_for<SparseLoops>(isa)),
      lanes_(loops_for<gemm::Kernels>(isa).lanes),
      c_floats_(kMostPanels * b.row_stride(0) * box.stride),
      // No piece but the last has fewer than 8 channels.
      c_(workspace(Workspace::kTask, 3 * c_floats_ + (box.channels + box.channels / 4 + 2) * box.stride)) {
  for_each_piece([&](std::int64_t channel, const SparsePiece& piece, Range /*block*/) {
    loops_.pack(box.x, box.offsets.data() + channel, box.gains != nullptr ? box.gains + channel : nullptr, piece);
  });
}

void SparseBox::multiply(Range panels, std::int64_t next, const gemm::Target& target) const {
  const std::int64_t panel_stride = b_.panel_bytes(0) / std::int64_t{sizeof(float)};
  for_each_piece([&](std::int64_t channel, const SparsePiece& piece, Range block) {
    const std::int64_t end = channel + piece.k;
    float* const partial = block.first == 0 ? c_ : c_ + c_floats_;
    const float* const next_b = end < box_.channels ? b_.at(panels.first, 0, end) : b_.at(next, 0, 0);
    loops_.sum(piece,
               {b_.at(panels.first, 0, channel), panel_stride, panels.count, channel > block.first ? partial : nullptr,
                end == block.end() && block.first > 0 ? c_ : nullptr, end == block.end() ? c_ : partial,
                b_.within(next_b, (panels.count - 1) * panel_stride + piece.k * b_.row_stride(0))});
  });
  const std::int64_t filters = panels.count * b_.row_stride(0);
  loops_for<Loops>(isa_).finish_blocks({c_, filters / lanes_, lanes_, box_.places.count, filters}, target);
}

}  // namespace ortnorm::cpu::conv
