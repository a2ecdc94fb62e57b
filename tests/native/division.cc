// ortnorm_division_test: how the work of an op divides among more threads than a test machine has, and that the result
// has the same bits however it does. Tasks are counted and measured, not timed.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "cpu/runtime/dispatch.h"
#include "registry.h"

namespace ortnorm::test {
namespace {

struct Case {
  const char* op;
  Integers shape;
  int weighted_axis;
  std::map<std::string, AttributeValue> attributes;
  int most = 64;       // the sets or slabs, where there are few and each stays in one task
  Integers filters{};  // the shape of a product's or a convolution's W, or of Attention's K and V
};

std::size_t inputs_of(const std::string& op) {
  if (op == "BatchNorm" || op == "Conv") return 5;
  return op == "Attention" ? 3 : 2;
}

const std::vector<std::size_t>& only_y() {
  static const std::vector<std::size_t> wanted = {0};
  return wanted;
}

// One run, on a pool that takes its tasks in order and gives each to whichever thread would be free first.
class Division : public Call {
 public:
  Division(const Case& its_case, int threads) : Call(inputs_of(its_case.op), only_y()) {
    shape_ = Dims::ones(static_cast<int>(its_case.shape.size()));
    for (int axis = 0; axis < shape_.rank(); ++axis) shape_[axis] = its_case.shape[axis];
    x_.resize(shape_.count());
    for (std::size_t i = 0; i < x_.size(); ++i) x_[i] = static_cast<float>(i * 7919 % 101) - 50;
    weights_.assign(shape_[its_case.weighted_axis], 1);
    const std::int64_t weights = shape_[its_case.weighted_axis];
    weights_shape_ = its_case.attributes.count("single_axis") != 0 ? Dims{weights, 1, 1} : Dims{weights};
    is_conv_ = std::string(its_case.op) == "Conv";
    if (!its_case.filters.empty()) {
      weights_shape_ = Dims::ones(static_cast<int>(its_case.filters.size()));
      std::copy(its_case.filters.begin(), its_case.filters.end(), weights_shape_.data());
      weights_.resize(weights_shape_.count());
      for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i] = std::sin(static_cast<float>(i));
    }
    const Operator& op = find_operator(its_case.op);
    Node node{op.schema, [&](const char* name) -> std::optional<AttributeValue> {
                const auto found = its_case.attributes.find(name);
                if (found == its_case.attributes.end()) return std::nullopt;
                return found->second;
              }};
    threads_ = threads;
    const cpu::Isa& isa = *cpu::available_isas().front();
    // Only constant weights are rounded, and a convolution that packs its own would mostly show that stage.
    if (is_conv_ || its_case.attributes.count("precision") != 0) {
      node.constant = [this](std::size_t index) { return index == (is_conv_ ? 0U : 1U) ? input(index) : Tensor{}; };
      const auto kernel = op.cpu.create(node, {isa, {}});
      kernel->run(*this, {isa, {}});  // A first run may have weights to round.
      kernel->run(*this, {isa, {share_out, this, threads}});
    } else {
      op.cpu.run_once(node, *this, {isa, {share_out, this, threads}});
    }
    write_time_ += newly_written();
  }

  // How many threads are busy on average while Y is written, or while statistics are taken if that is fewer.
  double busy_threads() const {
    const double writing = static_cast<double>(written_) / static_cast<double>(write_time_);
    return read_time_ == 0 ? writing : std::min(writing, read_tasks_ / read_time_);
  }

  std::int64_t bytes() const { return shape_.count() * 4; }

  bool has_the_bits_of(const Division& other) const {
    return std::memcmp(static_cast<const void*>(y_.data()), other.y_.data(), y_.size() * sizeof(float)) == 0;
  }

 private:
  static constexpr float kUnwritten = 1e30F;
  static constexpr std::size_t kSampling = 509;  // a prime, so that it is in step with no row

  Tensor input(std::size_t index) override {
    if (is_conv_ && index % 4 != 0) return {};
    if (is_conv_) index = 4 - index;  // W comes first, and X last.
    return {DType::kFloat32, index == 0 ? x_.data() : weights_.data(), index == 0 ? shape_ : weights_shape_};
  }
  Integers input_sizes(std::size_t /*index*/) override { return {}; }
  void* output(std::size_t /*index*/, const OutputSpec& spec) override {
    y_.assign(spec.shape.count(), kUnwritten);
    return y_.data();
  }

  std::int64_t newly_written() {
    const std::int64_t before = written_;
    written_ = 0;
    for (std::size_t i = 0; i < y_.size(); i += kSampling) written_ += y_[i] != kUnwritten ? 1 : 0;
    return written_ - before;
  }

  // A task's size is how much of Y it writes. Those that write none take statistics, pack or multiply, in equal pieces.
  static void share_out(void* host, cpu::Pool::Task task, std::size_t count, void* closure) {
    auto& self = *static_cast<Division*>(host);
    self.write_time_ += self.newly_written();
    std::vector<std::int64_t> loads(self.threads_);
    for (std::size_t index = 0; index < count; ++index) {
      task(closure, index);
      *std::min_element(loads.begin(), loads.end()) += self.newly_written();
    }
    const std::int64_t longest = *std::max_element(loads.begin(), loads.end());
    self.write_time_ += longest;
    if (longest > 0) return;
    self.read_tasks_ += static_cast<double>(count);
    self.read_time_ += static_cast<double>(ceil_div(static_cast<std::int64_t>(count), self.threads_));
  }

  Dims shape_;
  Dims weights_shape_;
  std::vector<float> x_;
  std::vector<float> y_;
  std::vector<float> weights_;
  bool is_conv_ = false;
  int threads_ = 1;
  std::int64_t written_ = 0;
  std::int64_t write_time_ = 0;
  double read_tasks_ = 0;
  double read_time_ = 0;
};

std::vector<Case> cases() {
  constexpr std::int64_t kOne = 1;
  const std::pair<const std::string, AttributeValue> groups{"num_groups", std::int64_t{32}};
  const std::pair<const std::string, AttributeValue> silu{"activation", std::string("silu")};
  const std::pair<const std::string, AttributeValue> pads{"pads", Integers{1, 1, 1, 1}};
  const std::pair<const std::string, AttributeValue> strides{"strides", Integers{2, 2}};
  const std::pair<const std::string, AttributeValue> dilations{"dilations", Integers{2, 2}};
  const std::pair<const std::string, AttributeValue> gate{"gate", std::string("first_half")};
  const std::pair<const std::string, AttributeValue> from_planes{"x_channels_first", kOne};
  const std::pair<const std::string, AttributeValue> to_planes{"y_channels_first", kOne};
  const std::pair<const std::string, AttributeValue> scale{"scale", 0.002};
  const std::pair<const std::string, AttributeValue> fast{"precision", std::string("fast")};
  return {
      {"GroupNorm", {2, 320, 64, 64}, 1, {groups, silu}},
      {"GroupNorm", {2, 1280, 8, 8}, 1, {groups, silu}},
      {"GroupNorm", {1, 128, 256, 256}, 1, {groups, silu}, 32},
      {"GroupNorm", {1, 512, 64, 64}, 1, {groups}, 32},
      {"GroupNorm", {3, 96, 37, 53}, 1, {groups, silu}},
      {"GroupNorm", {2, 64, 64, 320}, 3, {groups, silu, {"channels_last", kOne}}},
      {"InstanceNorm", {1, 512, 3999}, 1, {}},
      {"InstanceNorm", {1, 3, 1024, 1024}, 1, {}},
      {"InstanceNorm", {1, 16, 256, 256}, 1, {}, 16},
      {"InstanceNorm", {8, 512, 7, 7}, 1, {}},
      {"LayerNorm", {8, 128, 384}, 2, {}},
      {"LayerNorm", {100000, 4}, 1, {}},
      {"LayerNorm", {777, 1001}, 1, {}},
      {"LayerNorm", {1, 96, 56, 56}, 1, {{"axis", kOne}, {"single_axis", kOne}}},
      {"LayerNorm", {4, 768, 7, 7}, 1, {{"axis", kOne}, {"single_axis", kOne}}, 4},
      {"RMSNorm", {1, 512, 4096}, 2, {}},
      {"BatchNorm", {8, 256, 28, 28}, 1, {}},
      {"BatchNorm", {4096, 256}, 1, {}},
      {"Conv", {1, 128, 32, 32}, 1, {pads}, 8, {128, 128, 3, 3}},
      {"Conv", {4, 256, 16, 16}, 1, {pads}, 16, {256, 256, 3, 3}},
      {"Conv", {1, 64, 160, 160}, 1, {pads, strides}, 12, {64, 64, 3, 3}},
      {"Conv", {1, 3, 640, 640}, 1, {pads, strides}, 64, {16, 3, 3, 3}},
      {"Conv", {1, 1024, 14, 14}, 1, {}, 64, {256, 1024, 1, 1}},
      {"Conv", {1, 48, 160, 160}, 1, {}, 64, {64, 48, 1, 1}},
      {"Conv", {1, 144, 56, 56}, 1, {pads, {"group", std::int64_t{144}}}, 64, {144, 1, 3, 3}},
      {"Conv", {1, 96, 65, 65}, 1, {dilations, {"group", std::int64_t{96}}}, 64, {96, 1, 3, 3}},
      {"Conv", {192, 128, 3, 3}, 1, {pads}, 64, {18, 128, 3, 3}},
      {"Conv", {1, 1024, 14, 14}, 1, {fast}, 64, {256, 1024, 1, 1}},
      {"Conv", {1, 128, 64, 64}, 1, {pads, fast}, 16, {128, 128, 3, 3}},
      {"Conv", {1, 256, 14, 14}, 1, {pads, fast}, 16, {256, 256, 3, 3}},
      {"Conv", {1, 96, 80, 80}, 1, {fast}, 64, {128, 96, 1, 1}},
      {"Conv", {1, 64, 160, 160}, 1, {pads, strides, fast}, 12, {64, 64, 3, 3}},
      {"MatMul", {8, 128, 384}, 2, {}, 64, {384, 384}},
      {"MatMul", {197, 3072}, 1, {{"transposed", kOne}}, 64, {768, 3072}},
      {"MatMul", {3, 37, 53, 131}, 3, {to_planes}, 64, {131, 67}},
      {"LayerNormMatMul", {777, 1001}, 1, {silu, gate}, 64, {1001, 302}},
      {"LayerNormMatMul", {2, 96, 56, 56}, 1, {from_planes, silu}, 64, {96, 384}},
      {"RMSNormMatMul", {1, 2048}, 1, {silu, gate}, 64, {2048, 4096}},
      {"RMSNormMatMul", {5, 768, 7, 7}, 1, {from_planes, to_planes}, 64, {768, 768}},
      {"MatMul", {8, 128, 384}, 2, {fast}, 64, {384, 384}},
      {"LayerNormMatMul", {777, 1001}, 1, {silu, gate, fast}, 64, {1001, 302}},
      {"RMSNormMatMul", {1, 2048}, 1, {silu, gate, fast}, 64, {2048, 4096}},
      {"RMSNormMatMul", {5, 768, 7, 7}, 1, {from_planes, to_planes, fast}, 64, {768, 768}},
      {"Attention", {2, 12, 197, 64}, 3, {scale}, 64, {2, 12, 197, 64}},
      {"Attention", {1, 1, 1024, 512}, 3, {scale}, 64, {1, 1, 1024, 512}},
      {"Attention", {1, 32, 1, 64}, 3, {scale}, 32, {1, 32, 1500, 64}},
  };
}

}  // namespace
}  // namespace ortnorm::test

int main() {
  // Half of the threads must be busy, of as many as the tensor has 64 KB for. Where whole sets are the limit, each must
  // have a thread, to within the sampling. A single row is too small for that, and counts for its bits.
  bool divides = true;
  for (const ortnorm::test::Case& its_case : ortnorm::test::cases()) {
    std::printf("%-15s", its_case.op);
    const ortnorm::test::Division alone(its_case, 1);
    for (const int threads : {8, 16, 32, 64}) {
      const ortnorm::test::Division division(its_case, threads);
      const auto useful = static_cast<double>(std::min<std::int64_t>(threads, division.bytes() >> 16));
      const bool enough = division.busy_threads() >= std::min(useful / 2, 0.95 * its_case.most);
      const bool same = division.has_the_bits_of(alone);
      std::printf(" %4.1f of %d%s%s,", division.busy_threads(), threads, enough ? "" : " (too few)",
                  same ? "" : " (other bits)");
      divides &= enough && same;
    }
    for (const std::int64_t size : its_case.shape) std::printf(" %lld", static_cast<long long>(size));
    std::printf("\n");
  }
  return divides ? 0 : 1;
}
