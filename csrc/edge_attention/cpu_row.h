// One target's attention over its edges on the CPU, for a block of heads.
#pragma once

#include <limits>

#include "common/simd_math.h"
#include "common/tile.h"
#include "edge_attention/args.h"

#define DYOOD_UNROLLED _Pragma("GCC unroll 4") for
#define DYOOD_INLINED __attribute__((always_inline))

namespace dyood::DYOOD_BACKEND {

constexpr int kEdgesAhead = 12;

// A number per head lies in the first Heads lanes of a vector. Narrow says that a head and the attributes fit in one.
template <class T, int Heads, bool Narrow> class EdgeRow {
  using V = Vec<T>;
  static constexpr int W = kLanes<T>, kRun = Narrow ? 1 : (kVectorBytes == 64 && Heads < 4) ? 4 : 2;

 public:
  static int64_t scratch_vectors(const EdgeAttentionArgs<T>& a, int64_t degree) {
    return kParts * (2 * Heads * ceil_div(a.attributes, W) + degree);
  }

  // `transposed` has a row for each head and attribute.
  EdgeRow(const EdgeAttentionArgs<T>& args, Tiled<T> matrix, Tiled<T> transposed, V* scratch)
      : a(args),
        matrix_(matrix),
        transposed_(transposed),
        probes_(scratch, kParts * Heads, a.attributes),
        means_(scratch, kParts * Heads, a.attributes),
        coefficient_(reinterpret_cast<V (*)[kParts]>(scratch)),
        scale_(T(1 / sqrt(double(a.size)))) {}

  DYOOD_INLINE void move_to(int64_t row, int64_t head) {
    row_ = row, head_ = head, first_ = a.target_ptr[row], count_ = a.target_ptr[row + 1] - first_;
  }

  DYOOD_INLINE void forward() const {
    if (count_) probe<kScore, kParts>();
    V lowest = splat(std::numeric_limits<T>::lowest()), top[2] = {lowest, lowest}, total[2] = {};
    dots<kScore, kParts>([&](int64_t e, int, V dot) DYOOD_INLINED {
      T prior = a.prior ? a.prior[id(e)] : 0;
      top[0] = larger(top[0], coefficient_[e][0] = prior + dot * scale_);
      top[1] = larger(top[1], coefficient_[e][1] = prior - dot * scale_);
    });
    each_pattern([&](int64_t e, int p, V& c) DYOOD_INLINED { total[p] += c = pow2((c - top[p]) * T(kLog2E)); });
    for (V& sum : total) sum = T(1) / larger(sum, splat(T(1)));  // it is 0 where all priors are -infinity
    each_pattern([&](int64_t e, int p, V& c) DYOOD_INLINED {
      write_heads(weight(e, p), c *= total[p]);
      if (a.keep) c *= keep(e, p);
    });
    average_attributes<kInvariant, kScore>();
    sums<kInvariant, kScore>();
  }

  DYOOD_INLINE void backward(Tiled<T> grad_matrix) const {
    if (count_) a.grad_attr ? probe<kInvariant, kParts>() : probe<kInvariant, kScore>();
    V mean[2] = {};
    dots<kInvariant, kScore>([&](int64_t e, int p, V dot) DYOOD_INLINED {
      coefficient_[e][p] = a.keep ? dot * keep(e, p) : dot;
      mean[p] += coefficient_[e][p] * read_heads(weight(e, p));
    });
    for (int64_t e = 0; e < count_; ++e) {
      V grad[2], *c = coefficient_[e];
      DYOOD_UNROLLED(int p = 0; p < 2; ++p) {
        V w = read_heads(weight(e, p));
        grad[p] = w * (c[p] - mean[p]), c[p] = a.keep ? w * keep(e, p) : w;
      }
      c[kScore] = (grad[0] - grad[1]) * scale_;
      DYOOD_UNROLLED(int p = 0; p < kParts; ++p) write_heads(a.coefficients(first_ + e, p) + head_, c[p]);
      if (a.grad_prior) write_heads(a.grad_prior + id(e) * a.heads + head_, grad[0] + grad[1]);
    }
    average_attributes<kInvariant, kParts>();
    sums<kScore, kParts>();
    if (count_ && a.grad_matrix) add_to_matrix(grad_matrix);
    if (a.grad_attr) add_to_attributes();
  }

 private:
  DYOOD_INLINE int64_t id(int64_t e) const { return a.target_edge[first_ + e]; }
  DYOOD_INLINE int64_t head_vectors() const { return Narrow ? 1 : ceil_div(a.size, W); }
  DYOOD_INLINE int64_t attr_vectors() const { return Narrow ? a.attributes > 0 : probes_.vectors; }
  DYOOD_INLINE int64_t offset(int64_t row, int i) const { return (row * a.heads + head_ + i) * a.size; }
  DYOOD_INLINE V read(const T* rows, int64_t row, int i, int64_t j) const {
    return load_first(rows + offset(row, i) + j * W, a.size - j * W);
  }
  DYOOD_INLINE V attributes(int64_t e, int64_t j) const {
    return load_first(a.attr + (first_ + e) * a.attributes + j * W, a.attributes - j * W);
  }
  DYOOD_INLINE T* weight(int64_t e, int p) const { return a.weight + ((first_ + e) * 2 + p) * a.heads + head_; }
  DYOOD_INLINE V keep(int64_t e, int p) const { return read_heads(a.keep + (id(e) * 2 + p) * a.heads + head_); }
  static DYOOD_INLINE V read_heads(const T* from) { return load_first(from, Heads); }
  static DYOOD_INLINE void write_heads(T* to, V lanes) { std::memcpy(to, &lanes, Heads * sizeof(T)); }
  static DYOOD_INLINE T lane(const V* vectors, int64_t i) { return reinterpret_cast<const T*>(vectors)[i]; }

  template <class Body> DYOOD_INLINE void each_pattern(const Body& body) const {
    for (int64_t e = 0; e < count_; ++e) body(e, 0, coefficient_[e][0]), body(e, 1, coefficient_[e][1]);
  }

  template <int From, int To, class Body> static DYOOD_INLINE void each_head(const Body& body) {
    DYOOD_UNROLLED(int p = From; p < To; ++p) DYOOD_UNROLLED(int i = 0; i < Heads; ++i) body(p, i);
  }

  // Calls body(first, n) for runs of n vectors, with n a constant. Wide rows then have enough sums under way.
  template <class Body> static DYOOD_INLINE void each_run(int64_t vectors, const Body& body) {
    int64_t j = 0;
    if constexpr (kRun > 1)
      for (; j + kRun <= vectors; j += kRun) body(j, std::integral_constant<int, kRun>{});
    for (; j < vectors; ++j) body(j, std::integral_constant<int, 1>{});
  }

  template <int From, int To, class Body> static DYOOD_INLINE void each_sum(int run, const Body& body) {
    each_head<From, To>([&](int p, int i) DYOOD_INLINED { DYOOD_UNROLLED(int r = 0; r < run; ++r) body(p, i, r); });
  }

  template <int From, int To> DYOOD_INLINE void probe() const {
    each_run(attr_vectors(), [&](int64_t j, auto run) DYOOD_INLINED {
      V sum[kParts][Heads][kRun] = {};
      for (int64_t c = 0; c < a.size; ++c)
        each_sum<From, To>(run, [&](int p, int i, int r) DYOOD_INLINED {
          sum[p][i][r] += a.at_target(p)[offset(row_, i) + c] * matrix_[offset(0, i) + c][j + r];
        });
      each_sum<From, To>(run, [&](int p, int i, int r) DYOOD_INLINED { probes_[p * Heads + i][j + r] = sum[p][i][r]; });
    });
  }

  // Calls use(edge, part, the heads' dots).
  template <int From, int To, class Use> DYOOD_INLINE void dots(const Use& use) const {
    for (int64_t e = 0; e < count_; ++e) {
      int64_t ahead = smaller(first_ + e + kEdgesAhead, a.edges - 1), source = a.source[first_ + e];
      for (const T* rows : {a.k, a.v}) prefetch(rows + offset(a.source[ahead], 0), Heads * a.size);
      V sum[kParts][4] = {};
      for (int64_t j = 0; j < head_vectors(); ++j)
        each_head<From, To>([&](int p, int i) DYOOD_INLINED {
          sum[p][i] += read(a.at_target(p), row_, i, j) * read(a.at_source(p), source, i, j);
        });
      for (int64_t j = 0; j < attr_vectors(); ++j) {
        V values = attributes(e, j);
        each_head<From, To>([&](int p, int i) DYOOD_INLINED { sum[p][i] += probes_[p * Heads + i][j] * values; });
      }
      DYOOD_UNROLLED(int p = From; p < To; ++p) use(e, p, sum_across<4, W>(quad_sums(sum[p])));
    }
  }

  template <int From, int To> DYOOD_INLINE void average_attributes() const {
    for (int64_t j = 0; j < attr_vectors(); ++j) {
      V sum[kParts][Heads] = {};
      for (int64_t e = 0; e < count_; ++e) {
        V values = attributes(e, j);
        each_head<From, To>([&](int p, int i) DYOOD_INLINED { sum[p][i] += lane(coefficient_[e] + p, i) * values; });
      }
      each_head<From, To>([&](int p, int i) DYOOD_INLINED { means_[p * Heads + i][j] = sum[p][i]; });
    }
  }

  template <int From, int To> DYOOD_INLINE void sums() const {
    each_run(head_vectors(), [&](int64_t j, auto run) DYOOD_INLINED {
      V sum[kParts][Heads][kRun] = {};
      for (int64_t e = 0; e < count_; ++e)
        each_sum<From, To>(run, [&](int p, int i, int r) DYOOD_INLINED {
          sum[p][i][r] += lane(coefficient_[e] + p, i) * read(a.at_source(p), a.source[first_ + e], i, j + r);
        });
      for (int64_t d = 0; d < (count_ ? a.attributes : 0); ++d)
        each_sum<From, To>(run, [&](int p, int i, int r) DYOOD_INLINED {
          sum[p][i][r] += lane(means_[p * Heads + i], d) * transposed_[(head_ + i) * a.attributes + d][j + r];
        });
      each_sum<From, To>(run, [&](int p, int i, int r) DYOOD_INLINED {
        store_first(a.sums(p) + offset(row_, i) + (j + r) * W, sum[p][i][r], a.size - (j + r) * W);
      });
    });
  }

  // `grad` is laid out like the transposed matrix.
  DYOOD_INLINE void add_to_matrix(Tiled<T> grad) const {
    for (int i = 0; i < Heads; ++i)
      each_run(head_vectors(), [&](int64_t j, auto run) DYOOD_INLINED {
        constexpr int kCount = decltype(run)::value;
        V rows[kParts][kCount];
        DYOOD_UNROLLED(int p = 0; p < kParts; ++p) {
          DYOOD_UNROLLED(int r = 0; r < kCount; ++r) rows[p][r] = read(a.at_target(p), row_, i, j + r);
        }
        for (int64_t d = 0; d < a.attributes; ++d) {
          T x = lane(means_[i], d), y = lane(means_[Heads + i], d), z = lane(means_[2 * Heads + i], d);
          V* sums = grad[(head_ + i) * a.attributes + d] + j;
          DYOOD_UNROLLED(int r = 0; r < kCount; ++r)
          sums[r] = sums[r] + x * rows[0][r] + y * rows[1][r] + z * rows[2][r];
        }
      });
  }

  DYOOD_INLINE void add_to_attributes() const {
    for (int64_t e = 0; e < count_; ++e)
      for (int64_t j = 0; j < attr_vectors(); ++j) {
        T* grad = a.grad_attr + id(e) * a.attributes + j * W;
        V sum = head_ ? load_first(grad, a.attributes - j * W) : V{};
        each_head<kInvariant, kParts>(
            [&](int p, int i) DYOOD_INLINED { sum += lane(coefficient_[e] + p, i) * probes_[p * Heads + i][j]; });
        store_first(grad, sum, a.attributes - j * W);
      }
  }

  const EdgeAttentionArgs<T> a;
  const Tiled<T> matrix_, transposed_, probes_, means_;
  V (*const coefficient_)[kParts];  // per edge of the row
  const T scale_;
  int64_t row_ = 0, head_ = 0, first_ = 0, count_ = 0;
};

}  // namespace dyood::DYOOD_BACKEND
